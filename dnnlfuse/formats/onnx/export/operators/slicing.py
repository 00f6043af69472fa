"""Taking parts of tensors, joining and padding them, and picking elements by index."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.operators.layers import flat_pads
from dnnlfuse.formats.onnx.export.writer import Operand, Size, Writer, writes
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.window import Pads

_END = 2**63 - 1


def _slice(out: Writer, x: Value, axes: Sequence[int], bounds: Sequence[Sequence[Size]]) -> Operand:
    if not axes:
        return x
    starts, stops, steps = map(out.vector, zip(*bounds, strict=True))
    return out.emit("Slice", x, starts, stops, out.vector(axes), steps)


@writes("slice")
def slice_(out: Writer, x: Value, *, axes: Shape, bounds: Sequence[Sequence[int | None]]) -> Operand:
    def explicit(axis: int, start: int | None, stop: int | None, step: int | None = None) -> Shape:
        if (step := step or 1) > 0:
            return start or 0, _END if stop is None else stop, step
        if start is not None and start < -1 and -start > x.shape[axis]:  # ONNX would clamp it into the data.
            return 0, 0, 1
        return -1 if start is None else start, -_END if stop is None else min(stop, 2**31 - 2), step

    by_axis = {axis % x.rank: explicit(axis, *bound) for axis, bound in zip(axes, bounds, strict=True)}
    return _slice(out, x, list(by_axis), list(by_axis.values()))


@writes("slice_within")
def slice_within(out: Writer, x: Value, *, axis: int, start: int, stop: int | None) -> Value:
    return out("slice", x, axes=(axis,), bounds=((start, stop, 1),))


def _crop(
    out: Writer, x: Value, axes: Shape, sizes: Sequence[Size], starts: Sequence[Size] | None
) -> Operand:
    if starts is None:
        spare = (out.combine("Sub", out.size(x, axis), size) for axis, size in zip(axes, sizes, strict=True))
        starts = [out.combine("Div", excess, 2) for excess in spare]
    boxes = zip(starts or [0] * len(axes), sizes, strict=False)
    return _slice(
        out,
        x,
        axes,
        [(start, out.combine("Add", start, size) if start else size, 1) for start, size in boxes],
    )


@writes("crop")
def crop(out: Writer, x: Value, *, axes: Shape, sizes: Shape, starts: Shape | None = ()) -> Operand:
    return _crop(out, x, axes, sizes, starts)


@writes("crop_like")
def crop_like(
    out: Writer, x: Value, model: Value, *, axes: Shape | None = None, starts: Shape | None = ()
) -> Operand:
    axes = tuple(range(x.rank) if axes is None else (axis % x.rank for axis in axes))
    return _crop(out, x, axes, [out.size(model, axis) for axis in axes], starts)


@writes("split")
def split(out: Writer, x: Value, *, axis: int, sizes: Shape) -> list[str]:
    return out.emit_many("Split", len(sizes), x, out.vector(sizes), axis=axis)


@writes("split_evenly")
def split_evenly(out: Writer, x: Value, *, axis: int, parts: int, exact: bool = True) -> list[str]:
    if not exact:
        raise SizesNeeded
    return out.emit_many("Split", parts, x, axis=axis)


@writes("split_at")
def split_at(out: Writer, x: Value, *, axis: int, starts: Shape) -> list[Value]:
    ends = zip(starts, (*starts[1:], None), strict=True)
    return [out("slice_within", x, axis=axis, start=start, stop=stop) for start, stop in ends]


@writes("concat")
def concat(out: Writer, *parts: Value, axis: int) -> str:
    dtype = np.result_type(*{part.dtype for part in parts})
    return out.emit("Concat", *(out.cast(part, dtype) for part in parts), axis=axis)


@writes("pad")
def pad(out: Writer, x: Value, *, pads: Pads, mode: str = "constant", value: float = 0) -> str:
    if mode not in ("constant", "edge", "reflect"):
        raise NotImplementedError(f"this opset has no padding in the mode {mode}")
    if cuts := [axis for axis, widths in enumerate(pads) if min(widths) < 0]:
        bounds = tuple((max(-pads[axis][0], 0), min(pads[axis][1], 0) or None, 1) for axis in cuts)
        x = out("slice", x, axes=tuple(cuts), bounds=bounds)
    fill = out("number_like", x, value=value) if mode == "constant" else None
    return out.emit("Pad", x, out.vector(max(width, 0) for width in flat_pads(pads)), fill, mode=mode)


def _within(out: Writer, indices: Value, x: Value, axis: int, mode: str) -> Operand:
    indices = out.cast(indices, np.int64)
    if mode == "raise":
        return indices
    size = out.size(x, axis)
    count = (
        out.constant(size, np.int64) if isinstance(size, int) else out.emit("Squeeze", size, out.vector([0]))
    )
    if mode == "wrap":
        return out.emit("Mod", indices, count)
    one = out.constant(1, np.int64)
    last = out("sub", count, one) if isinstance(count, Value) else out.emit("Sub", count, one)
    return out.emit("Clip", indices, out.constant(0, np.int64), last)


@writes("gather")
def gather(out: Writer, x: Value, indices: Value, *, axis: int, mode: str = "raise") -> str:
    return out.emit("Gather", x, _within(out, indices, x, axis, mode), axis=axis)


@writes("gather_elements")
def gather_elements(out: Writer, x: Value, indices: Value, *, axis: int, mode: str = "raise") -> str:
    return out.emit("GatherElements", x, _within(out, indices, x, axis, mode), axis=axis)


@writes("gather_nd")
def gather_nd(out: Writer, x: Value, indices: Value, *, batch_axes: int = 0, mode: str = "raise") -> str:
    if mode != "raise":
        raise NotImplementedError(f"there is no ONNX form of gather_nd in the mode {mode}")
    return out.emit("GatherND", x, out.cast(indices, np.int64), batch_dims=batch_axes)
