"""Composites that take shapes, axes or bounds as operands, which the file may compute from its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes
from dnnlfuse.graph import Shape, Value

# An operator, to ONNX's and the attributes that it takes as operands after the data.
_WITH_OPERANDS = {
    "expand_with": ("Expand", ("shape",)),
    "full": ("Expand", ("shape",)),
    "tile": ("Tile", ("counts",)),
    "split": ("Split", ("sizes",)),
    "slice_clamped": ("Slice", ("starts", "stops", "axes", "steps")),
}
_ALIGNMENTS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


@writes("with_contents")
def with_contents(
    out: Writer, *operands: Value | None, operator: str, keys: Sequence[str], results: int, **attrs: Any
) -> Sequence[Operand]:
    count = len(operands) - len(keys)
    data, given = operands[:count], dict(zip(keys, operands[count:], strict=True))
    if operator not in _WITH_OPERANDS or all(value is None or value.constant for value in given.values()):
        return out.spelled_out(
            "with_contents", *operands, operator=operator, keys=keys, results=results, **attrs
        )
    op, order = _WITH_OPERANDS[operator]
    data = data or (out("full", shape=(), **attrs),)
    vectors = (value and out.cast(value, np.int64) for value in map(given.get, order))
    return out.emit_many(op, results, *data, *vectors, axis=attrs.get("axis"))


@writes("reshape_to")
def reshape_to(out: Writer, x: Value, shape: Value, *, zero_keeps: bool) -> str:
    return out.emit("Reshape", x, shape, allowzero=int(not zero_keeps))


@writes("range")
def range_(out: Writer, *terms: Value) -> str:
    return out.emit("Range", *(out("reshape", term, shape=()) if term.rank else term for term in terms))


@writes("slice_clamped")
def slice_clamped(
    out: Writer, x: Value, *, starts: Shape, stops: Shape, axes: Shape | None, steps: Shape | None
) -> str:
    return out.emit(
        "Slice", x, *(out.vector(part) if part else None for part in (starts, stops, axes, steps))
    )


@writes("gather_or_slice")
def gather_or_slice(out: Writer, x: Value, indices: Value, *, axis: int) -> Value:
    return out("gather", x, indices, axis=axis)


@writes("layer_norm_from")
def layer_norm_from(
    out: Writer, x: Value, gamma: Value, beta: Value | None, *, axis: int, epsilon: float
) -> str:
    return out.emit("LayerNormalization", x, gamma, beta, axis=axis, epsilon=float(epsilon))


@writes("over_trailing_axes")
def over_trailing_axes(out: Writer, x: Value, *, op: str, axis: int) -> Value:
    if axis % x.rank == x.rank - 1:
        return out(op, x, axis=-1)
    return out("reshape_like", out(op, out("flatten", x, axis=axis), axis=1), x)


@writes("interpolate")
def interpolate(
    out: Writer,
    x: Value,
    region: Value | None,
    scales: Value | None,
    sizes: Value | None,
    *,
    alignment: str,
    rounding: str | None = None,
    **others: Any,
) -> str:
    """Only the forms on which runtimes agree, and that this opset has. The others become gathers."""
    usual = others.pop("fit", "stretch") == "stretch" and others.pop("cubic", None) is None
    plain = usual and not any(others.values()) and x.dtype.kind == "f"
    if not plain or alignment not in _ALIGNMENTS or rounding == "ceil_if_shrinking":
        raise SizesNeeded
    mode = "nearest" if rounding else "linear"
    return out.emit(
        "Resize",
        x,
        None,
        scales,
        sizes,
        mode=mode,
        nearest_mode=rounding,
        coordinate_transformation_mode=alignment,
    )
