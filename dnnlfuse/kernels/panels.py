"""Weights as our C kernels read them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from dnnlfuse.graph import Array, Constant, TensorType, Value
from dnnlfuse.kernels.proposal import Read
from dnnlfuse.kernels.weights import without_denormals
from dnnlfuse.onednn.memory import aligned_bytes


def in_panels(
    weight: Value, panel: int, how: Hashable, inner: Sequence[int], arrange: Callable[[Array], Array]
) -> Read:
    """(panels, *inner, filters of a panel). `arrange` takes one panel's filters and gives that panel.

    `how` must tell `arrange` from every other.
    """
    assert weight.constant
    type = TensorType((-(-weight.shape[0] // panel), *inner, panel), weight.dtype)

    def pack(filters: Array) -> Array:
        packed = aligned_bytes(type.nbytes).view(type.dtype).reshape(type.shape)
        for index, target in enumerate(packed):
            part = filters[index * panel :][:panel]
            if len(part) < panel:
                part = np.pad(part, [(0, panel - len(part))] + [(0, 0)] * (part.ndim - 1))
            target[...] = without_denormals(arrange(part)).reshape(target.shape)
        return packed

    return Read.plain(Value.holding(Constant.derived(type, ("panels", how), pack, weight.constant)))
