"""Operators that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dnnlfuse.graph.operators.registry import operator, positive_axis, widened
from dnnlfuse.graph.values import Array, Shape, TensorType


def _extreme(x: Array, sign: int) -> float:
    """The result over no elements."""
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).max if sign > 0 else np.iinfo(x.dtype).min
    return sign > 0 if x.dtype == bool else sign * math.inf


REDUCTIONS: dict[str, Callable[[Array, Shape], Array]] = {
    "sum": lambda x, axes: x.sum(axes),
    "mean": lambda x, axes: x.sum(axes) / math.prod(x.shape[axis] for axis in axes),
    "prod": lambda x, axes: x.prod(axes),
    "max": lambda x, axes: x.max(axes, initial=_extreme(x, -1)),
    "min": lambda x, axes: x.min(axes, initial=_extreme(x, 1)),
}


def reduced_axes(axes: Shape | None, rank: int) -> Shape:
    """In order, and counted from the front. None means all."""
    return tuple(range(rank) if axes is None else sorted({positive_axis(axis, rank) for axis in axes}))


def _reduce_type(
    x: TensorType, *, function: str, axes: Shape | None = None, keep: bool = False
) -> TensorType:
    if function not in REDUCTIONS:
        raise ValueError(f"{function!r} is not a reduction")
    axes = reduced_axes(axes, x.rank)
    return x.with_shape(
        [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
    )


@operator(_reduce_type)
def reduce(x: Array, *, function: str, axes: Shape | None = None, keep: bool = False) -> Array:
    """With `keep`, the reduced axes stay, with size 1."""
    axes = reduced_axes(axes, x.ndim)
    result = np.asarray(REDUCTIONS[function](widened(x), axes))
    return np.expand_dims(result, axes) if keep else result
