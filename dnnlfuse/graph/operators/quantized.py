"""Between real numbers and their integer codes: real = scale * (code - zero_point).

A zero point is always int32. A scale and its zero point are single numbers, or vectors along `axis`.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Node
from dnnlfuse.graph.registry import composite, expect_shape, operator, widened
from dnnlfuse.graph.traits import Traits, has_constant_parameters
from dnnlfuse.graph.values import Array, TensorType, Value
from dnnlfuse.sizes import alike, divided_up, smaller

INT32, UINT8, INT8 = np.dtype(np.int32), np.dtype(np.uint8), np.dtype(np.int8)


def _check_parameters(x: TensorType, scale: TensorType, zero_point: TensorType, axis: int) -> None:
    if zero_point.dtype != INT32 or scale.dtype.kind != "f":
        raise ValueError("expected a float scale and an int32 zero point")
    for parameter in (scale, zero_point):
        if parameter.size != 1 and parameter.shape != (x.shape[positive_axis(axis, x.rank)],):
            raise ValueError(f"expected one scale and zero point, or one for each index of axis {axis}")


def is_per_tensor(node: Node) -> bool:
    """Whether a quantize or dequantize node has a single scale and zero point."""
    return all(parameter.type.size == 1 for parameter in node.operands[1:])


_CONVERSION = Traits(
    keeps_shape=True,
    separable=lambda node: has_constant_parameters(node) and is_per_tensor(node),
    pixelwise=is_per_tensor,
)


def _spread(parameter: Array, x: Array, axis: int) -> Array:
    return parameter.reshape(() if parameter.size == 1 else (-1,) + (1,) * (x.ndim - 1 - axis % x.ndim))


def _quantize_type(
    x: TensorType, scale: TensorType, zero_point: TensorType, *, dtype: str, axis: int = 1
) -> TensorType:
    _check_parameters(x, scale, zero_point, axis)
    return TensorType(x.shape, np.dtype(dtype))


@operator(_quantize_type, replace(_CONVERSION, link="quantize"))
def quantize(x: Array, scale: Array, zero_point: Array, *, dtype: str, axis: int = 1) -> Array:
    """Rounds half to even, and saturates."""
    limits = np.iinfo(np.dtype(dtype))
    codes = np.rint(x / _spread(scale, x, axis)).astype(np.float64) + _spread(zero_point, x, axis)
    return np.asarray(np.clip(codes, limits.min, limits.max), dtype)


def _dequantize_type(
    x: TensorType, scale: TensorType, zero_point: TensorType, *, axis: int = 1
) -> TensorType:
    _check_parameters(x, scale, zero_point, axis)
    return TensorType(x.shape, scale.dtype)


# Not folded like other constants: a layer that runs in int8 needs the codes of its weight.
@operator(_dequantize_type, _CONVERSION, foldable=False)
def dequantize(x: Array, scale: Array, zero_point: Array, *, axis: int = 1) -> Array:
    steps = (x.astype(INT32) - _spread(zero_point, x, axis)).astype(widened(scale).dtype)
    return np.asarray(steps * _spread(scale, x, axis))


def covering(low: float, high: float, dtype: str) -> tuple[float, int]:
    """The scale and zero point whose codes span this range and zero. int8 is symmetric."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = float(np.float32(max(-low, high) / 127 if dtype == "int8" else (high - low) / 255))
    if not scale >= np.finfo(np.float32).tiny:  # Nothing but zeros, for which any scale is exact.
        return 1 / 255, 0
    return scale, 0 if dtype == "int8" else round(-low / scale) if np.isfinite(scale) else 0


@operator(lambda x, *, dtype: (TensorType(()), TensorType((), INT32)))
def measure_range(x: Array, *, dtype: str) -> tuple[Array, Array]:
    """The scale and zero point for the values that `x` has in this call."""
    low, high = float(x.min(initial=0)), float(x.max(initial=0))
    scale, zero_point = (1.0, 0) if low == high else covering(low, high, dtype)
    return np.asarray(scale, np.float32), np.asarray(zero_point, INT32)


@composite
def quantize_like_zero_point(
    build: Builder, x: Value, scale: Value, zero_point: Value, *, axis: int
) -> Value:
    """To codes of the zero point's own type."""
    wide = build("cast", zero_point, dtype="int32")
    return build("quantize", x, scale, wide, dtype=zero_point.dtype.name, axis=axis)


@composite
def scaled_product_of_codes(
    build: Builder, codes: Value, scale: Value, zero_point: Value, right: Value
) -> Value:
    """A matrix product. Several scales broadcast against the result, so a vector has one for each column."""
    if zero_point.type.size != 1:
        raise ValueError("expected one zero point for its first operand")
    if scale.type.size == 1:
        return build("matmul_with_vectors", build("dequantize", codes, scale, zero_point), right)
    steps = build("dequantize", codes, build.constant(1, scale.dtype), zero_point)
    return build("mul", build("matmul_with_vectors", steps, right), scale)


@composite
def dequantize_matrices(build: Builder, codes: Value, scale: Value, zero_point: Value, *, axis: int) -> Value:
    """As `dequantize`. A scale or a zero point of a higher rank broadcasts, as for each matrix of a batch."""
    if all(part.rank < 2 or alike(part.type.size, 1) for part in (scale, zero_point)):
        return build("dequantize", codes, scale, zero_point, axis=axis)
    scale, zero_point = (build("along_axis", part, codes, axis=axis) for part in (scale, zero_point))
    steps = build("sub", build("cast", codes, dtype="int32"), zero_point)
    return build("mul", build("cast_like", steps, scale), scale)


@composite
def ratio_in(build: Builder, x: Value, scale: Value, *, dtype: str) -> Value:
    """x / scale, with both and the result rounded to `dtype`."""
    x, scale = (build("cast", part, dtype=dtype) for part in (x, scale))
    return build("widen", build("cast", build("div", x, scale), dtype=dtype))


@composite
def quantize_in_blocks(
    build: Builder,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *,
    axis: int,
    block: int,
    precision: str | None,
) -> Value:
    """With a scale and a zero point for each `block` of elements along `axis`. The last may be shorter."""
    axis = positive_axis(axis, x.rank)
    if block < 1:
        raise ValueError(f"its block size of {block} is not positive")
    size = x.shape[axis]

    def spread(role: str, part: Value) -> Value:
        expect_shape(role, part.type, (*x.shape[:axis], divided_up(size, block), *x.shape[axis + 1 :]))
        repeated = build("repeat", part, axis=axis, counts=(smaller(block, size),))
        return build("slice_within", repeated, axis=axis, start=0, stop=size)

    ratio = build("ratio_in", x, spread("scale", scale), dtype=precision or scale.dtype.name)
    steps = build("round_half_even", ratio)
    if zero_point:
        shift = spread("zero point", zero_point) if zero_point.rank else zero_point
        steps = build("add", steps, build("cast_like", shift, steps))
    unit, dtype = build.constant(1, steps.dtype), zero_point.dtype if zero_point else UINT8
    return build("quantize", steps, unit, build.constant(0, INT32), dtype=dtype.name)
