"""Operators that take part of a tensor, or extend it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.axes import distinct_axes
from dnnlfuse.graph.registry import composite, composite_with, operator, view_operator
from dnnlfuse.graph.strides import View, sliced_range
from dnnlfuse.graph.traits import (
    SELECTION,
    Traits,
    broadcasts_within_samples,
    spares_batch_axes,
    spares_batch_axis,
)
from dnnlfuse.graph.values import Array, Shape, TensorType, Value
from dnnlfuse.graph.window import Pads
from dnnlfuse.sizes import alike, varies

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap", "maximum", "minimum")


@view_operator(View.slice, Traits(separable=spares_batch_axes, codes="kept"))
def slice_(x: Array, *, axes: Shape, bounds: Sequence[Sequence[int | None]]) -> Array:
    """For each of `axes`, a (start, stop, step) that means what it does in Python."""
    index = [slice(None)] * x.ndim
    for axis, bound in zip(axes, bounds, strict=True):
        index[positive_axis(axis, x.ndim)] = slice(*bound)
    return x[tuple(index)]


@composite_with(SELECTION)
def slice_within(build: Builder, x: Value, *, axis: int, start: int, stop: int | None) -> Value:
    """A slice whose bounds must lie inside the axis. Negative ones count from its end."""
    size = x.shape[positive_axis(axis, x.rank)]
    first, last = (bound + size if bound < 0 else bound for bound in (start, size if stop is None else stop))
    if size and not 0 <= first <= last <= size:
        raise ValueError(f"axis {axis} has {size} elements, so it has no part from {start} to {stop}")
    return x if alike(last - first, size) else build("slice", x, axes=(axis,), bounds=((first, last, 1),))


@composite_with(SELECTION)
def slice_clamped(
    build: Builder, x: Value, *, starts: Shape, stops: Shape, axes: Shape | None, steps: Shape | None
) -> Value:
    """By default along the first axes. Unlike in Python, a start before the first element is that element."""
    chosen = distinct_axes(tuple(range(len(starts))) if axes is None else axes, x.rank)
    bounds = {}
    for axis, start, stop, step in zip(chosen, starts, stops, steps or (1,) * len(starts), strict=True):
        size = x.shape[axis]
        first, count, step = sliced_range(size, max(start, -size), stop, step)
        if not (alike(count, size) and (step == 1 or size < 2)):
            end = first + (count - 1) * step + (1 if step > 0 else -1)
            bounds[axis] = (first, end if end >= 0 else None, step) if count else (0, 0, 1)
    return build("slice", x, axes=tuple(bounds), bounds=tuple(bounds.values())) if bounds else x


@composite
def crop(build: Builder, x: Value, *, axes: Shape, sizes: Shape, starts: Shape | None = ()) -> Value:
    """A box at `starts`, which are zeros if empty. None puts it at the centre, rounding down."""
    for index, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        spare = x.shape[positive_axis(axis, x.rank)] - size
        start = spare // 2 if starts is None else starts[index] if starts else 0
        if size < 0 or not 0 <= start <= spare:
            raise ValueError(f"axis {axis} has no room for {size} elements from position {max(start, 0)}")
        x = build("slice_within", x, axis=axis, start=start, stop=start + size)
    return x


@composite
def crop_like(
    build: Builder, x: Value, model: Value, *, axes: Shape | None = None, starts: Shape | None = ()
) -> Value:
    """Crop to the model's sizes along `axes`, which are counted in `x`. By default, along all."""
    if axes is None and x.rank != model.rank:
        raise ValueError("its inputs differ in rank")
    axes = tuple(range(x.rank) if axes is None else (positive_axis(axis, x.rank) for axis in axes))
    sizes = tuple(model.shape[positive_axis(axis, model.rank)] for axis in axes)
    return build("crop", x, axes=axes, sizes=sizes, starts=starts)


@composite
def flip(build: Builder, x: Value, *, axes: Shape | None = None) -> Value:
    """By default along every axis."""
    axes = tuple(range(x.rank) if axes is None else axes)
    return build("slice", x, axes=axes, bounds=((None, None, -1),) * len(axes)) if axes else x


@composite
def roll(build: Builder, x: Value, *, axis: int, shift: int) -> Value:
    size = x.shape[positive_axis(axis, x.rank)]
    if not size or not shift % size:
        return x
    head, tail = build.add("split_at", [x], {"axis": axis, "starts": (0, -shift % size)}, 2)
    return build("concat", tail, head, axis=axis)


@view_operator(View.diagonal)
def diagonal(x: Array, *, offset: int, axes: Shape) -> Array:
    """The two `axes` give way to a new last one."""
    return x.diagonal(offset, *axes)


@view_operator(View.split, Traits(separable=spares_batch_axis, codes="kept"))
def split(x: Array, *, axis: int, sizes: Shape) -> list[Array]:
    return np.split(x, np.cumsum(sizes[:-1], dtype=int), axis)


@composite_with(SELECTION)
def split_evenly(build: Builder, x: Value, *, axis: int, parts: int, exact: bool = True) -> Sequence[Value]:
    """Unless `exact`, the first parts take one more element each of what is left over."""
    size, left_over = divmod(x.shape[positive_axis(axis, x.rank)], parts)
    if exact and left_over:
        raise ValueError(f"axis {axis} does not divide into {parts} equal parts")
    sizes = (size + 1,) * left_over + (size,) * (parts - left_over)
    return build.add("split", [x], {"axis": axis, "sizes": sizes}, parts)


@composite_with(SELECTION)
def split_in_chunks(build: Builder, x: Value, *, axis: int, parts: int) -> Sequence[Value]:
    """The parts are of one size, but for the last, which may be smaller."""
    size = -(-x.shape[positive_axis(axis, x.rank)] // parts)
    return build.add(
        "split_at", [x], {"axis": axis, "starts": tuple(size * at for at in range(parts))}, parts
    )


@composite_with(SELECTION)
def split_at(build: Builder, x: Value, *, axis: int, starts: Shape) -> Sequence[Value]:
    """The first part starts at 0, and each runs up to the next one's start."""
    edges = (*starts, x.shape[positive_axis(axis, x.rank)])
    sizes = tuple(stop - start for start, stop in itertools.pairwise(edges))
    return build.add("split", [x], {"axis": axis, "sizes": sizes}, len(sizes))


@view_operator(View.broadcast_to, Traits(separable=broadcasts_within_samples))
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


@operator(_pad_type, Traits(separable=lambda node: not any(node.attrs["pads"][0])))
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


@composite
def pad_axes(
    build: Builder,
    x: Value,
    filler: Value | None,
    *,
    widths: Shape,
    axes: Shape | None,
    mode: str,
    value: float = 0,
) -> Value:
    """`widths` are those before each of `axes`, and then those after. A `filler` stands in for `value`."""
    chosen = range(x.rank) if axes is None else distinct_axes(axes, x.rank)
    if len(widths) != 2 * len(chosen):
        raise ValueError(f"it has {len(widths)} widths for {len(chosen)} axes")
    given = {axis: tuple(widths[at :: len(chosen)]) for at, axis in enumerate(chosen)}
    pads = tuple(given.get(axis, (0, 0)) for axis in range(x.rank))
    if not varies(widths) and not any(widths):
        return x
    is_mixed = any(width < 0 for width in widths) and any(width > 0 for width in widths)
    if mode == "constant" and is_mixed:  # One side may remove what the other adds.
        grown = build(
            "pad_axes",
            x,
            filler,
            widths=tuple(max(width, 0) for width in widths),
            axes=axes,
            mode=mode,
            value=value,
        )
        return build("pad", grown, pads=tuple((min(before, 0), min(after, 0)) for before, after in pads))
    if mode != "constant" or not filler or not filler.type.size:
        return build("pad", x, pads=pads, mode=mode, value=value)
    if filler.constant:
        return build("pad", x, pads=pads, mode=mode, value=filler.array().item())
    inside = build("pad", build("full_like", x, value=1, dtype="bool"), pads=pads)
    return build("where", inside, build("pad", x, pads=pads), build("reshape", filler, shape=()))


@composite
def fit_centred(build: Builder, x: Value, *, sizes: Shape, axes: Shape | None) -> Value:
    """Crop, or pad with zeros, on both sides alike. An odd element is taken or added at the end."""
    axes = tuple(range(x.rank)) if axes is None else axes
    growth = [size - x.shape[positive_axis(axis, x.rank)] for axis, size in zip(axes, sizes, strict=True)]
    before = [total // 2 if total >= 0 else -(-total // 2) for total in growth]
    after = [total - first for total, first in zip(growth, before, strict=True)]
    return build("pad_axes", x, None, widths=(*before, *after), axes=axes, mode="constant")
