"""Composites that take shapes, axes or bounds as operands, which the file may compute from its inputs."""

from __future__ import annotations

import math
import operator as builtin
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.operators.slicing import fill_value
from dnnlfuse.formats.onnx.export.traced import traced
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes, writes_if_needed
from dnnlfuse.graph import Value
from dnnlfuse.graph.operators.control import settings_from
from dnnlfuse.sizes.size import bounds

# Settings that may be negative. Any other that a call computes is a size.
_SIGNED = ("offset", "widths", "limit", "axis", "axes")


def _length(vector: Value) -> int:
    return builtin.index(math.prod(vector.shape))


def _sliced(out: Writer, x: Value, **settings: Any) -> Value:
    operands = (_as_vector(out, settings[key]) for key in ("starts", "stops", "axes", "steps"))
    starts, stops, axes, steps = operands
    assert starts
    kept: list[int | None] = [None] * x.rank
    if not axes or axes.constant:
        changed = [axis % x.rank for axis in (out.elements(axes) if axes else range(_length(starts)))]
        kept = [None if axis in changed else size for axis, size in enumerate(x.shape)]
    return out.value(out.emit("Slice", x, starts, stops, axes, steps), kept)


def _as_vector(out: Writer, setting: Value | Sequence[int] | None) -> Value | None:
    if setting is None:
        return None
    return out.cast(setting, np.int64) if isinstance(setting, Value) else out.value(out.vector(setting))


def _squeezed(out: Writer, x: Value, *, axes: Value) -> Value:
    if not (count := _length(axes)):
        raise SizesNeeded
    return out.value(out.emit("Squeeze", x, axes), [None] * (x.rank - count))


def _unsqueezed(out: Writer, x: Value, *, axes: Value) -> Value:
    return out.value(out.emit("Unsqueeze", x, axes), [None] * (x.rank + _length(axes)))


def _padded(
    out: Writer, x: Any, filler: Value | None, *, widths: Any, axes: Any, mode: str, value: float
) -> Value:
    """Along axes that the call computes."""
    out.require_opset(19 if mode == "wrap" else 18)
    filler = fill_value(out, x, filler, value)
    result = out.emit("Pad", x, _as_vector(out, widths), filler, _as_vector(out, axes), mode=mode)
    return out.value(result, [None] * x.rank)


def _without_dropout(out: Writer, x: Value, *, training: Value, ratio: Value | float) -> Value:
    is_training, share = traced(out, training, ratio if isinstance(ratio, Value) else out.constant(ratio))
    return out.provided((~is_training | (share == 0)).value, x)


# These read operands that are no sizes, such as axes, as ONNX's operators do.
_WITH_OPERANDS: dict[str, Callable[..., Value]] = {
    "slice_clamped": _sliced,
    "squeeze": _squeezed,
    "expand_dims": _unsqueezed,
    "without_dropout": _without_dropout,
}


@writes_if_needed("with_contents")
def with_contents(
    out: Writer, *operands: Value | None, operator: str, keys: Sequence[str], results: int, **attrs: Any
) -> Operand | Sequence[Operand]:
    count = len(operands) - len(keys)
    data, given = operands[:count], dict(zip(keys, operands[count:], strict=True))
    computed = {key: value for key, value in given.items() if value and not value.constant}
    stored = [key for key in keys if key not in computed]
    attrs |= settings_from(stored, [given[key] for key in stored])
    if computed and operator in _WITH_OPERANDS:
        return _WITH_OPERANDS[operator](out, *data, **attrs, **computed)
    if operator == "pad_axes" and "axes" in computed:
        attrs |= computed
        return _padded(out, data[0], data[1], **attrs)
    if any(value.dtype.kind not in "iu" for value in computed.values()):
        raise SizesNeeded
    for key, value in computed.items():
        elements = out.elements(value, signed=key in _SIGNED)
        attrs[key] = tuple(elements) if value.rank else elements[0]
    return out.add(operator, data, attrs, results)


@writes("slice_clamped")
def slice_clamped(out: Writer, x: Value, **settings: Any) -> Value:
    return _sliced(out, x, **settings)


@writes("reshape_to")
def reshape_to(out: Writer, x: Value, shape: Value, *, zero_keeps: bool) -> Value:
    least = int(zero_keeps)  # Anything less stands for another size.
    sizes = shape.sizes or (out.elements(shape) if shape.constant else [-1] * _length(shape))
    known = [size if bounds(size)[0] >= least else None for size in sizes]
    return out.value(out.emit("Reshape", x, out.cast(shape, np.int64), allowzero=int(not zero_keeps)), known)


@writes("range")
def range_(out: Writer, start: Value, limit: Value, step: Value) -> Value:
    dtype = np.float32 if start.dtype == np.float16 else start.dtype
    terms = (out.cast(out("reshape", x, shape=()) if x.rank else x, dtype) for x in (start, limit, step))
    is_count = start.scalar() == 0 and step.scalar() == 1 and limit.sizes and bounds(limit.sizes[0])[0] >= 0
    return out.cast(out.value(out.emit("Range", *terms), limit.sizes if is_count else None), start.dtype)


@writes("gather_or_slice")
def gather_or_slice(out: Writer, x: Value, indices: Value, *, axis: int) -> Value:
    return out("gather", x, indices, axis=axis)


@writes_if_needed("reduce_along")
def reduce_along(
    out: Writer, x: Value, axes: Value, *, function: str, keep: bool, empty_means_all: bool
) -> Value:
    if not keep and not _length(axes):
        return out("reduce", x, function=function, axes=None if empty_means_all else ())
    out.require_opset(17 if function == "sum" else 18)
    result = out.emit(
        f"Reduce{function.capitalize()}",
        x,
        out("reshape", out.cast(axes, np.int64), shape=(-1,)),
        keepdims=int(keep),
        noop_with_empty_axes=int(not empty_means_all),
    )
    # ONNX's rule takes axes that it cannot read for all axes.
    return out.restated(result, [None] * (x.rank if keep else x.rank - _length(axes)))


@writes("cumsum_along")
def cumsum_along(out: Writer, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> str:
    return out.emit(
        "CumSum", x, out("reshape", axis, shape=()), exclusive=int(exclusive), reverse=int(reverse)
    )
