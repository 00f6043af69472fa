"""Operators that take part of a tensor, or extend it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.graph.operators.registry import operator, positive_axis, view_operator
from dnnlfuse.graph.values import Array, Shape, TensorType
from dnnlfuse.graph.window import Pads

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@view_operator
def slice_(x: Array, *, axes: Shape, bounds: Sequence[Sequence[int | None]]) -> Array:
    """For each of `axes`, a (start, stop, step) that means what it does in Python."""
    index = [slice(None)] * x.ndim
    for axis, bound in zip(axes, bounds, strict=True):
        index[positive_axis(axis, x.ndim)] = slice(*bound)
    return x[tuple(index)]


@view_operator
def split(x: Array, *, axis: int, sizes: Shape) -> list[Array]:
    if min(sizes) < 0 or sum(sizes) != x.shape[positive_axis(axis, x.ndim)]:
        raise ValueError(f"parts of sizes {tuple(sizes)} do not make up axis {axis}")
    return np.split(x, np.cumsum(sizes[:-1], dtype=int), axis)


@view_operator
def broadcast_to(x: Array, *, shape: Shape) -> Array:
    return np.broadcast_to(x, shape)


def _pad_type(x: TensorType, *, pads: Pads, mode: str = "constant", value: float = 0) -> TensorType:
    if mode not in _PAD_MODES or len(pads) != x.rank:
        raise ValueError(f"expected padding for each of {x.rank} axes, in a mode of {', '.join(_PAD_MODES)}")
    if any(
        size + min(before, 0) + min(after, 0) < 0 for size, (before, after) in zip(x.shape, pads, strict=True)
    ):
        raise ValueError("its negative padding removes more than there is")
    return x.with_shape([size + sum(widths) for size, widths in zip(x.shape, pads, strict=True)])


@operator(_pad_type)
def pad(x: Array, *, pads: Pads, mode: Any = "constant", value: float = 0) -> Array:
    """A (before, after) for each axis. A negative width removes elements, before any are added."""
    kept = (
        slice(max(-before, 0), size + min(after, 0))
        for size, (before, after) in zip(x.shape, pads, strict=True)
    )
    x, widths = x[tuple(kept)], np.maximum(pads, 0)
    if not widths.any():
        return x
    padded: Array = (
        np.pad(x, widths, constant_values=value) if mode == "constant" else np.pad(x, widths, mode)
    )
    return padded
