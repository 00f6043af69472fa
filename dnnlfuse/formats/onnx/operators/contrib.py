"""The fused operators of the domain com.microsoft, spelled out so that they are fused anew."""

from __future__ import annotations

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.activations import ROWS, activated
from dnnlfuse.formats.onnx.operators.normalization import layer_normalized, rms_normalized
from dnnlfuse.formats.onnx.operators.products import conv, gemm, matmul, scaled
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.formats.translation import placeholder
from dnnlfuse.graph import Builder, Value
from dnnlfuse.graph.eltwise import ELTWISE


def _plus(build: Builder, x: Value, addend: Value | None) -> Value:
    return build("add", x, addend) if addend else x


@translates("com.microsoft:Gelu com.microsoft:BiasGelu")
def gelu(build: Builder, attrs: Attributes, x: Value, bias: Value | None = None) -> Value:
    return build("gelu_erf", _plus(build, x, bias))


@translates("com.microsoft:FastGelu")
def fast_gelu(build: Builder, attrs: Attributes, x: Value, bias: Value | None = None) -> Value:
    return build("gelu_tanh", _plus(build, x, bias))


@translates("com.microsoft:GemmFastGelu")
def gemm_fast_gelu(
    build: Builder, attrs: Attributes, x: Value, weight: Value, bias: Value | None = None
) -> Value:
    return fast_gelu(build, attrs, matmul(build, attrs, x, weight), bias)


@translates("com.microsoft:QuickGelu")
def quick_gelu(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("swish", x, alpha=attrs.number("alpha", 1.702))


@translates("com.microsoft:FusedConv")
def fused_conv(
    build: Builder,
    attrs: Attributes,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    addend: Value | None = None,
) -> Value:
    result, given = (
        _plus(build, conv(build, attrs, x, weight, bias), addend),
        attrs.numbers("activation_params", ()),
    )
    if not attrs.text("activation", ""):
        return result
    row = attrs.choice("activation", {**ROWS, "Clip": ELTWISE["clip"]})
    if len(given) != len(row.parameters):
        raise ValueError(f"it has {len(given)} activation_params, expected {len(row.parameters)}")
    return build(row.name, result, **dict(zip(row.parameters, given, strict=True)))


@translates("com.microsoft:FusedGemm")
def fused_gemm(build: Builder, attrs: Attributes, a: Value, b: Value, c: Value | None = None) -> Value:
    result = gemm(build, attrs, a, b, c)
    if not attrs.text("activation", ""):
        return result
    return activated(attrs.choice("activation", ROWS), build, attrs, result, prefix="activation_")


@translates("com.microsoft:FusedMatMul com.microsoft:TransposeMatMul")
def fused_matmul(build: Builder, attrs: Attributes, a: Value, b: Value) -> Value:
    def operand(x: Value, letter: str) -> Value:
        if attrs.flag(f"transBatch{letter}"):
            x = build("move_axes", x, sources=(0,), targets=(-2,))
        return build("transpose_matrices", x) if attrs.flag(f"trans{letter}") else x

    return scaled(build, matmul(build, attrs, operand(a, "A"), operand(b, "B")), attrs.number("alpha", 1.0))


@translates("com.microsoft:SkipLayerNormalization")
def skip_layer_norm(
    build: Builder,
    attrs: Attributes,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
) -> list[Value]:
    total = build("add", _plus(build, x, bias), skip)
    return _with_sum(
        build, layer_normalized(build, total, gamma, beta, -1, attrs.number("epsilon", 1e-12)), total
    )


@translates("com.microsoft:SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    build: Builder, attrs: Attributes, x: Value, skip: Value, gamma: Value, bias: Value | None = None
) -> list[Value]:
    total = build("add", _plus(build, x, bias), skip)
    return _with_sum(build, rms_normalized(build, total, gamma, -1, attrs.number("epsilon", 1e-12)), total)


def _with_sum(build: Builder, result: Value, total: Value) -> list[Value]:
    return [result, *placeholder(build, [total], 2, "its statistics for training are not supported"), total]
