"""A grouped convolution's weight, for kernels that compute whole panels of filters."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Array, Builder, Constant, Value

_MOST_MERGED = 8


def whole_panel_groups(groups: int, filters: int, panel: int) -> int | None:
    """How many are left once small ones merge until each fills whole panels. None if that wastes too much."""
    if groups == 1 or filters // groups >= panel:
        return groups
    merging = panel // math.gcd(filters // groups, panel)
    if groups % merging == 0 and merging <= _MOST_MERGED:
        return groups // merging
    return groups if filters // groups * _MOST_MERGED >= panel else None


def in_whole_panels(weight: Value, groups: int, panel: int) -> Value:
    """With filters of zeros after those of each group."""
    filters, *rest = weight.shape
    if groups == 1 or not (lacking := -(filters // groups) % panel):
        return weight
    build = Builder()
    padded = build(
        "pad",
        build("reshape", weight, shape=(groups, filters // groups, -1)),
        pads=((0, 0), (0, lacking), (0, 0)),
    )
    return build("reshape", padded, shape=(-1, *rest))


def merged(weight: Value, groups: int, merging: int) -> Value:
    """Each filter has zeros for the channels of the groups that merge with its own."""
    if merging == 1:
        return weight
    assert weight.constant
    filters, channels, *kernel = weight.shape
    type = weight.type.with_shape((filters, merging * channels, *kernel))

    def spread(array: Array) -> Array:
        wide = np.zeros((filters, merging, channels, *kernel), array.dtype)
        wide[np.arange(filters), np.arange(filters) // (filters // groups) % merging] = array
        return wide.reshape(type.shape)

    return Value.holding(Constant.derived(type, ("merged groups", groups), spread, weight.constant))
