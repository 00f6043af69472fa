"""Quantize and dequantize, in the forms that other runtimes' optimizers turn into int8 kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.traced import traced
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, element_type, writes
from dnnlfuse.graph import Value
from dnnlfuse.graph.operators.quantized import INT32
from dnnlfuse.sizes import alike


def _parameters(out: Writer, scale: Value, zero_point: Value, dtype: np.dtype[Any]) -> tuple[Value, Value]:
    """ONNX wants one shape for both, and a zero point of the codes' type."""
    if zero_point.constant and not np.array_equal(zero_point.array().astype(dtype), zero_point.array()):
        raise NotImplementedError(f"its zero point does not fit in {dtype}")
    if scale.constant and zero_point.constant:
        arrays = np.broadcast_arrays(scale.array().squeeze(), zero_point.array().squeeze())
        scale, zero_point = map(out.constant, arrays)
    else:
        scale, zero_point = (
            out("reshape", x, shape=()) if alike(x.type.size, 1) else x for x in (scale, zero_point)
        )
        scale = out("expand_like", scale, zero_point) if zero_point.rank > scale.rank else scale
        zero_point = out("expand_like", zero_point, scale) if scale.rank > zero_point.rank else zero_point
    if dtype in (np.int16, np.uint16):
        out.require_opset(21)
    return scale, out.cast(zero_point, dtype)


@writes("quantize")
def quantize(out: Writer, x: Value, scale: Value, zero_point: Value, *, dtype: str, axis: int = 1) -> Operand:
    # Spelled out where ONNX's operator would round otherwise, or lacks the types.
    if scale.dtype != np.float32 or x.dtype == np.float64 or np.dtype(dtype).itemsize > 2:
        step, shift = (out("along_axis", part, x, axis=axis) for part in (scale, zero_point))
        steps, zero = traced(out, out("round_half_even", out("div", x, step)), shift, dtype=np.float64)
        limits = np.iinfo(dtype)
        codes: Any = np.clip(steps + zero, limits.min, limits.max)
        return out.cast(codes.value, dtype)
    scale, zero_point = _parameters(out, scale, zero_point, np.dtype(dtype))
    x = out.cast(x, np.float32)
    return out.emit("QuantizeLinear", x, scale, zero_point, axis=axis if scale.rank else None)


@writes("dequantize")
def dequantize(out: Writer, x: Value, scale: Value, zero_point: Value, *, axis: int = 1) -> Operand:
    scale, zero_point = _parameters(out, scale, zero_point, x.dtype)
    if scale.dtype != np.float32:  # The only type that opset 17 gives.
        shift, factor = (out("along_axis", part, x, axis=axis) for part in (zero_point, scale))
        return out(
            "mul", out.cast(out("sub", out.cast(x, INT32), out.cast(shift, INT32)), scale.dtype), factor
        )
    return out.emit("DequantizeLinear", x, scale, zero_point, axis=axis if scale.rank else None)


@writes("measure_range")
def measure_range(out: Writer, x: Value, *, dtype: str) -> Sequence[Operand]:
    if dtype == "uint8":
        _, step, zero_point = out.emit_many("DynamicQuantizeLinear", 3, x)
        return step, out.emit("Cast", zero_point, to=element_type(INT32))
    scale = out("div_scalar", out("reduce", out("abs", x), function="max"), scalar=127)
    usable = out("greater_equal", scale, out.constant(np.finfo(np.float32).tiny))
    return out("where", usable, scale, out.constant(1, np.float32)), out.constant(0, INT32)


def bias_as_codes(out: Writer, x: Value, weight: Value, bias: Value) -> Value:
    """An int8 layer's bias as int32, if it is a whole number of its accumulator's steps."""
    data, filters = out.made_by(x, "dequantize"), out.made_by(weight, "dequantize")
    if not (data and filters and bias.constant and (step := data.operands[1].scalar())):
        return bias
    scales = filters.operands[1]
    if not scales.constant or (scales.type.size > 1 and filters.attrs.get("axis", 1) % weight.rank):
        return bias
    steps = np.float32(step) * scales.array()
    with np.errstate(all="ignore"):
        codes = np.rint(bias.array().astype(np.float64) / steps)
    if not (np.all(np.abs(codes) < 2**30) and np.allclose(codes * steps, bias.array(), rtol=2**-22, atol=0)):
        return bias
    return out("dequantize", out.constant(codes, INT32), out.constant(steps), out.constant(0, INT32), axis=0)


def transposed_weight(out: Writer, weight: Value) -> Value:
    """Optimizers want nothing between a matrix's dequantize and its product."""
    if not (node := out.made_by(weight, "dequantize")):
        return out("transpose", weight)
    codes, *parameters = node.operands
    return out("dequantize", out("transpose", codes), *parameters, axis=1 - node.attrs.get("axis", 1) % 2)
