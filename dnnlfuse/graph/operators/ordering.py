"""Sorting, and finding the largest or smallest elements."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.registry import operator, widened
from dnnlfuse.graph.values import Array, TensorType

# Selecting before sorting pays when a line is at least this many times longer than what is kept.
_WORTH_SELECTING = 4


def _top_k_type(x: TensorType, *, axis: int, k: int | None, largest: bool) -> list[TensorType]:
    sizes = list(x.shape)
    size = sizes[positive_axis(axis, x.rank)]
    sizes[axis] = size if k is None else k
    if not 0 <= sizes[axis] <= size:
        raise ValueError(f"it takes {k} elements of an axis that has {size}")
    return [x.with_shape(sizes), TensorType(tuple(sizes), np.dtype(np.int64))]


@operator(_top_k_type)
def top_k(x: Array, *, axis: int, k: int | None, largest: bool) -> list[Array]:
    """The first `k` in sorted order, or all, and their indices. Ties keep their order, and NaNs come last."""
    keys = widened(x).swapaxes(axis, -1)
    if largest:
        keys = -keys if x.dtype.kind == "f" else ~keys
    indices = _smallest(keys, keys.shape[-1] if k is None else k).swapaxes(axis, -1)
    return [np.take_along_axis(x, indices, axis), indices]


def _smallest(keys: Array, k: int) -> Array:
    size = keys.shape[-1]
    if 0 < k * _WORTH_SELECTING <= size:
        kept = keys <= np.partition(keys, k - 1)[..., k - 1 : k]
        if (np.count_nonzero(kept, axis=-1) == k).all():  # Otherwise there is a tie at the cut, or a NaN.
            shape = (*keys.shape[:-1], k)
            order = keys[kept].reshape(shape).argsort(kind="stable")
            return np.take_along_axis(np.flatnonzero(kept).reshape(shape) % size, order, -1)
    return keys.argsort(kind="stable")[..., :k]
