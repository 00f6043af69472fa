"""Taking parts of tensors, and joining and padding them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dnnlfuse.formats.onnx.export.operators.layers import flat_pads
from dnnlfuse.formats.onnx.export.writer import Writer, writes, writes_if_needed
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.window import Pads
from dnnlfuse.sizes import alike, larger, varies

_END = 2**63 - 1


@writes("slice")
def slice_(out: Writer, x: Value, *, axes: Shape, bounds: Sequence[Sequence[int | None]]) -> Value:
    by_axis = {}
    for axis, (start, stop, *rest) in zip(axes, bounds, strict=True):
        step = (rest and rest[0]) or 1
        if step < 0 and start is not None and start < -1:  # ONNX would clamp such a start into the data.
            x = out("flip", x, axes=(axis,))
            start, stop, step = -1 - start, None if stop is None else -1 - stop, -step
        if step > 0:
            by_axis[axis % x.rank] = 0 if start is None else start, _END if stop is None else stop, step
        else:
            last = -_END if stop is None else min(stop, 2**31 - 2)
            by_axis[axis % x.rank] = -1 if start is None else start, last, step
    if not by_axis:
        return x
    starts, stops, steps = map(out.vector, zip(*by_axis.values(), strict=True))
    kept = [None if axis in by_axis else size for axis, size in enumerate(x.shape)]
    return out.value(out.emit("Slice", x, starts, stops, out.vector(by_axis), steps), kept)


@writes("slice_within")
def slice_within(out: Writer, x: Value, *, axis: int, start: int, stop: int | None) -> Value:
    size = x.shape[axis]
    ends = [bound + size if bound < 0 else bound for bound in (start, size if stop is None else stop)]
    part = out("slice", x, axes=(axis,), bounds=((start, stop, 1),))
    return part if alike(size, 0) else _with_size(out, part, axis, ends[1] - ends[0])


def _with_size(out: Writer, x: Value, axis: int, size: int) -> Value:
    """For a tensor that has just been written."""
    if x.constant or x.sizes:
        return x
    return out.value(out.name_of(x), [size if at == axis % x.rank else None for at in range(x.rank)])


@writes("leading")
def leading(out: Writer, x: Value, count: Value, *, axis: int) -> Value:
    [size] = out.elements(count)
    return x if alike(size, x.shape[axis]) else out("slice", x, axes=(axis,), bounds=((0, size, 1),))


@writes("crop")
def crop(out: Writer, x: Value, *, axes: Shape, sizes: Shape, starts: Shape | None = ()) -> Value:
    for at, (axis, size) in enumerate(zip(axes, sizes, strict=True)):
        start = (x.shape[axis] - size) // 2 if starts is None else starts[at] if starts else 0
        x = _with_size(out, out("slice", x, axes=(axis,), bounds=((start, start + size, 1),)), axis, size)
    return x


@writes_if_needed("roll")
def roll(out: Writer, x: Value, *, axis: int, shift: int) -> Value:
    cut = -shift % larger(x.shape[axis], 1)
    parts = (out("slice", x, axes=(axis,), bounds=(bounds,)) for bounds in ((cut, None), (0, cut)))
    return _with_size(out, out("concat", *parts, axis=axis), axis, x.shape[axis])


@writes("split")
def split(out: Writer, x: Value, *, axis: int, sizes: Shape) -> list[Value]:
    parts = out.emit_many("Split", len(sizes), x, out.vector(sizes), axis=axis)
    before, after = x.shape[: axis % x.rank], x.shape[axis % x.rank + 1 :]
    return [out.value(part, (*before, size, *after)) for part, size in zip(parts, sizes, strict=True)]


@writes("split_evenly")
def split_evenly(out: Writer, x: Value, *, axis: int, parts: int, exact: bool = True) -> Sequence[Value]:
    sizes = tuple((x.shape[axis] + (0 if exact else parts - 1 - at)) // parts for at in range(parts))
    return out.add("split", [x], {"axis": axis, "sizes": sizes}, parts)


@writes("concat")
def concat(out: Writer, *parts: Value, axis: int) -> str:
    dtype = np.result_type(*{part.dtype for part in parts})
    return out.emit("Concat", *(out.cast(part, dtype) for part in parts), axis=axis)


@writes("pad")
def pad(out: Writer, x: Value, *, pads: Pads, mode: str = "constant", value: float = 0) -> Value:
    """Elements are removed before any are added."""
    shape = [size + sum(widths) for size, widths in zip(x.shape, pads, strict=True)]
    cuts = {axis: [larger(-width, 0) for width in widths] for axis, widths in enumerate(pads)}
    for axis, (before, after) in cuts.items():
        if not alike((before, after), (0, 0)):
            x = out("slice", x, axes=(axis,), bounds=((before, x.shape[axis] - after, 1),))
    added = [(larger(before, 0), larger(after, 0)) for before, after in pads]
    if mode in ("constant", "edge"):
        fill = out.number(value, x.dtype) if mode == "constant" else None
        return out.value(out.emit("Pad", x, out.vector(flat_pads(added)), fill, mode=mode), shape)
    for axis, widths in enumerate(added):
        x = x if alike(widths, (0, 0)) else _extended(out, x, axis, *widths, mode)
    return x


def _extended(out: Writer, x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    size = x.shape[axis]
    if mode == "reflect" and not varies((before, after)) and (varies(size) or max(before, after) < size):
        widths = [(before, after) if at == axis else (0, 0) for at in range(x.rank)]
        return _with_size(
            out,
            out.value(out.emit("Pad", x, out.vector(flat_pads(widths)), mode=mode)),
            axis,
            size + before + after,
        )
    if mode in ("maximum", "minimum"):
        edge = out("reduce", x, function=mode[:3], axes=(axis,), keep=True)
        head, tail = (out("expand_axes", edge, axes=(axis,), sizes=(width,)) for width in (before, after))
        return out("concat", head, x, tail, axis=axis)
    places = out("arange", count=size + before + after, dtype="int64", start=-before)
    repeated = int(mode == "symmetric")
    period = larger(size if mode == "wrap" else 2 * (size - 1 + repeated), 1)
    places = out("mod", places, out.number(period, np.int64))
    if mode != "wrap":
        places = out("minimum", places, out("rsub_scalar", places, scalar=period - repeated))
    return out("gather", x, places, axis=axis)


def fill_value(out: Writer, x: Value, filler: Value | None, value: float) -> Value:
    is_given = filler and not alike(filler.type.size, 0)
    return out("reshape", filler, shape=()) if is_given else out.number(value, x.dtype)


@writes_if_needed("pad_axes")
def pad_axes(
    out: Writer,
    x: Value,
    filler: Value | None,
    *,
    widths: Shape,
    axes: Shape | None,
    mode: str,
    value: float = 0,
) -> Value:
    chosen = range(x.rank) if axes is None else [axis % x.rank for axis in axes]
    given = {axis: tuple(widths[at :: len(chosen)]) for at, axis in enumerate(chosen)}
    pads = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    out.require_opset(19 if mode == "wrap" else 17)
    fill = fill_value(out, x, filler, value)
    result = out.emit("Pad", x, out.vector(flat_pads(pads)), fill, mode=mode)
    return out.value(result, [size + sum(pair) for size, pair in zip(x.shape, pads, strict=True)])


@writes_if_needed("fit_centred")
def fit_centred(out: Writer, x: Value, *, sizes: Shape, axes: Shape | None) -> Value:
    axes = tuple(range(x.rank)) if axes is None else axes
    growth = [size - x.shape[axis] for axis, size in zip(axes, sizes, strict=True)]
    before = [larger(total, 0) // 2 - larger(-total, 0) // 2 for total in growth]
    after = [total - first for total, first in zip(growth, before, strict=True)]
    return out("pad_axes", x, None, widths=(*before, *after), axes=axes, mode="constant")
