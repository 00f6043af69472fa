"""Quantized operators. Each becomes its float form between dequantize and quantize nodes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.contrib_attention import attention
from dnnlfuse.formats.onnx.operators.pooling import pooling_window
from dnnlfuse.formats.onnx.operators.products import conv, gemm, matmul
from dnnlfuse.formats.onnx.operators.registry import TRANSLATORS, Translate, translates
from dnnlfuse.graph import Builder, Value
from dnnlfuse.graph.operators.quantized import INT32

_OUTPUT_CHANNELS, _COLUMNS, _ROWS = 0, -1, -2


def _real(build: Builder, codes: Value, scale: Value, zero_point: Value | None, axis: int = 1) -> Value:
    return build("dequantize", codes, scale, _widened(build, zero_point), axis=axis)


def _real_matrices(build: Builder, codes: Value, scale: Value, zero_point: Value | None, axis: int) -> Value:
    """The usual form is the plain operator, which the quantizer knows."""
    is_usual = all(part.known_type and part.rank < 2 for part in (scale, zero_point) if part)
    op = "dequantize" if is_usual else "dequantize_matrices"
    return build(op, codes, scale, _widened(build, zero_point), axis=axis)


def _codes(build: Builder, x: Value, scale: Value, zero_point: Value | None, axis: int = 1) -> Value:
    if zero_point and not zero_point.known_type:
        return build("quantize_like_zero_point", x, scale, zero_point, axis=axis)
    dtype = zero_point.dtype.name if zero_point else "uint8"
    return build("quantize", x, scale, _widened(build, zero_point), dtype=dtype, axis=axis)


def _widened(build: Builder, zero_point: Value | None) -> Value:
    return build("cast", zero_point, dtype="int32") if zero_point else build.constant(0, INT32)


@translates("QuantizeLinear com.microsoft:QuantizeLinear")
def quantize_linear(
    build: Builder, attrs: Attributes, x: Value, scale: Value, zero_point: Value | None = None
) -> Value:
    attrs.ignore("saturate")  # It concerns float8 only.
    if attrs.integer("output_dtype", 0) and not zero_point:
        zero_point = build.constant(0, attrs.dtype("output_dtype"))
    axis, precision = attrs.integer("axis", 1), attrs.dtype_or("precision", None)
    if block := attrs.integer("block_size", 0):
        return build("quantize_in_blocks", x, scale, zero_point, axis=axis, block=block, precision=precision)
    if precision == "float32":
        x, scale = build("widen", x), build("widen", scale)
    elif precision:
        x = build("ratio_in", x, build("along_axis", scale, x, axis=axis), dtype=precision)
        scale = build.constant(1, "float32")
    return _codes(build, x, scale, zero_point, axis)


@translates("DequantizeLinear com.microsoft:DequantizeLinear")
def dequantize_linear(
    build: Builder, attrs: Attributes, x: Value, scale: Value, zero_point: Value | None = None
) -> Value:
    if attrs.integer("output_dtype", 0):
        scale = build("cast", scale, dtype=attrs.dtype("output_dtype"))
    if block := attrs.integer("block_size", 0):
        return build(
            "dequantize_along", x, scale, zero_point, axis=attrs.integer("axis", 1), block=block, bits=8
        )
    return _real(build, x, scale, zero_point, attrs.integer("axis", 1))


@translates("DynamicQuantizeLinear")
def dynamic_quantize_linear(build: Builder, attrs: Attributes, x: Value) -> list[Value]:
    scale, zero_point = build.add("measure_range", [x], {"dtype": "uint8"}, outputs=2)
    codes = build("quantize", x, scale, zero_point, dtype="uint8")
    return [codes, scale, build("cast", zero_point, dtype="uint8")]


def _real_bias(build: Builder, bias: Value | None, x_scale: Value, weight_scale: Value) -> Value | None:
    return bias and build("mul", build("cast", bias, dtype="float32"), build("mul", x_scale, weight_scale))


@translates("QLinearConv")
def linear_conv(
    build: Builder,
    attrs: Attributes,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
) -> Value:
    x, w = _real(build, x, x_scale, x_zero_point), _real(build, w, w_scale, w_zero_point, _OUTPUT_CHANNELS)
    return _codes(
        build, conv(build, attrs, x, w, _real_bias(build, bias, x_scale, w_scale)), y_scale, y_zero_point
    )


def _of_two(op: str) -> Translate:
    def translate(
        build: Builder,
        attrs: Attributes,
        a: Value,
        a_scale: Value,
        a_zero_point: Value | None = None,
        b: Value | None = None,
        b_scale: Value | None = None,
        b_zero_point: Value | None = None,
        y_scale: Value | None = None,
        y_zero_point: Value | None = None,
    ) -> Value:
        if not (b and b_scale and y_scale):
            raise ValueError("it needs two operands with their scales, and the result's scale")
        left, right = (
            _real_matrices(build, a, a_scale, a_zero_point, _ROWS),
            _real_matrices(build, b, b_scale, b_zero_point, _COLUMNS),
        )
        return _codes(build, build(op, left, right), y_scale, y_zero_point or _zero_like(build, a))

    return translate


def _of_one(in_float: Callable[[Builder, Attributes, Sequence[Value]], Sequence[Value]]) -> Translate:
    def translate(
        build: Builder,
        attrs: Attributes,
        x: Value,
        x_scale: Value,
        x_zero_point: Value | None = None,
        y_scale: Value | None = None,
        y_zero_point: Value | None = None,
    ) -> Value:
        if not y_scale:
            raise ValueError("it needs the result's scale")
        if attrs.flag("channels_last"):
            raise NotImplementedError("channels_last is not supported")
        [result] = in_float(build, attrs, [_real(build, x, x_scale, x_zero_point)])
        return _codes(build, result, y_scale, y_zero_point or _zero_like(build, x))

    return translate


def _softmax(build: Builder, attrs: Attributes, inputs: Sequence[Value]) -> Sequence[Value]:
    """`opset` says how to read an axis. The default is the last in any opset."""
    attrs.ignore("opset")
    attrs.opset = attrs.integer("opset", 13) if "axis" in attrs else 13
    return TRANSLATORS["Softmax"](build, attrs, inputs)


def _average_pool(build: Builder, attrs: Attributes, inputs: Sequence[Value]) -> Sequence[Value]:
    """Unlike AveragePool, it counts what a rounded-up window covers beyond the padding."""
    if not (attrs.flag("ceil_mode") and attrs.flag("count_include_pad")):
        return TRANSLATORS["AveragePool"](build, attrs, inputs)
    window = pooling_window(attrs)
    return [build("div_scalar", build("sum_pool", *inputs, **window), scalar=math.prod(window["kernel"]))]


def _plain(op: str, build: Builder, attrs: Attributes, inputs: Sequence[Value]) -> Sequence[Value]:
    return TRANSLATORS[op](build, attrs, inputs)


def _zero_like(build: Builder, codes: Value) -> Value:
    return build("number_like", codes, value=0)


translates("QLinearMatMul")(_of_two("matmul_with_vectors"))
for _op in ("Add", "Mul"):
    translates(f"com.microsoft:QLinear{_op}")(_of_two(_op.lower()))
for _op in ("GlobalAveragePool", "LeakyRelu", "Sigmoid"):
    translates(f"com.microsoft:QLinear{_op}")(_of_one(functools.partial(_plain, _op)))
translates("com.microsoft:QLinearAveragePool")(_of_one(_average_pool))
translates("com.microsoft:QLinearSoftmax")(_of_one(_softmax))


@translates("com.microsoft:QLinearConcat")
def linear_concat(
    build: Builder, attrs: Attributes, y_scale: Value, y_zero_point: Value, *triples: Value
) -> Value:
    parts = [_real(build, *part) for part in zip(triples[0::3], triples[1::3], triples[2::3], strict=True)]
    return _codes(build, build("concat", *parts, axis=attrs.integer("axis")), y_scale, y_zero_point)


@translates("com.microsoft:QLinearWhere")
def linear_where(
    build: Builder,
    attrs: Attributes,
    condition: Value,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y: Value,
    y_scale: Value,
    y_zero_point: Value,
    z_scale: Value,
    z_zero_point: Value,
) -> Value:
    x, y = _real(build, x, x_scale, x_zero_point), _real(build, y, y_scale, y_zero_point)
    return _codes(build, build("where", condition, x, y), z_scale, z_zero_point)


@translates("com.microsoft:QGemm")
def linear_gemm(
    build: Builder,
    attrs: Attributes,
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
) -> Value:
    b = _real(build, b, b_scale, b_zero_point, _ROWS if attrs.flag("transB") else _COLUMNS)
    bias = _real_bias(build, c, build("mul_scalar", a_scale, scalar=attrs.number("alpha", 1.0)), b_scale)
    result = gemm(build, attrs, _real(build, a, a_scale, a_zero_point), b, bias)
    return _codes(build, result, y_scale, y_zero_point) if y_scale else result


def _exactly(build: Builder, codes: Value, zero_point: Value | None, axis: int) -> Value:
    """float64 holds every sum of such products. `passes.integer_products` brings them back to int8."""
    return _real_matrices(build, codes, build.constant(1.0), zero_point, axis)


@translates("MatMulInteger")
def matmul_integer(
    build: Builder,
    attrs: Attributes,
    a: Value,
    b: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
) -> Value:
    a, b = _exactly(build, a, a_zero_point, _ROWS), _exactly(build, b, b_zero_point, _COLUMNS)
    return build("cast", matmul(build, attrs, a, b), dtype="int32")


@translates("ConvInteger")
def conv_integer(
    build: Builder,
    attrs: Attributes,
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
) -> Value:
    x, w = _exactly(build, x, x_zero_point, 1), _exactly(build, w, w_zero_point, _OUTPUT_CHANNELS)
    return build("cast", conv(build, attrs, x, w), dtype="int32")


@translates("com.microsoft:MatMulIntegerToFloat")
def matmul_integer_to_float(
    build: Builder,
    attrs: Attributes,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    b = _real_matrices(build, b, b_scale, b_zero_point, _COLUMNS)
    product = build("scaled_product_of_codes", a, a_scale, _widened(build, a_zero_point), b)
    return build("add", product, bias) if bias else product


@translates("com.microsoft:DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    build: Builder,
    attrs: Attributes,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    codes, scale, zero_point = dynamic_quantize_linear(build, attrs, a)
    return matmul_integer_to_float(build, attrs, codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@translates("com.microsoft:QAttention")
def quantized_attention(
    build: Builder,
    attrs: Attributes,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    x_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
) -> list[Value]:
    x, weights = (
        _real(build, x, x_scale, x_zero_point),
        _real(build, weights, weight_scale, weight_zero_point, _COLUMNS),
    )
    return attention(build, attrs, x, weights, bias, mask_index, past)
