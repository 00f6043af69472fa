"""Which int8 weights give exact sums on a CPU without VNNI. `graph.weight_scales` has the rule."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from dnnlfuse.graph import Array, Constant
from dnnlfuse.graph.weight_scales import PAIR_LIMIT, pair_sums


class Extent(NamedTuple):
    lowest: int
    highest: int
    saturates: bool


_extents: WeakKeyDictionary[Constant, Extent] = WeakKeyDictionary()


def extent_of(codes: Constant) -> Extent:
    if codes not in _extents:
        array = codes.array()
        _extents[codes] = Extent(
            int(array.min()), int(array.max()), bool(pair_sums(array).max() > PAIR_LIMIT)
        )
    return _extents[codes]


def saturating_pairs(matrix: Array) -> Array:
    """The pairs of neighbouring columns in which any row does."""
    sums = np.add(matrix[:, 0::2], matrix[:, 1::2], dtype=np.int16)
    return np.flatnonzero(np.abs(sums, out=sums).max(axis=0) > PAIR_LIMIT)
