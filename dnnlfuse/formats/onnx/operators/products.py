"""Convolution and matrix products."""

from __future__ import annotations

from typing import Any

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_AUTO_PADS = {"NOTSET": None, "": None, "VALID": (), "SAME_UPPER": "same_upper", "SAME_LOWER": "same_lower"}


def sliding(attrs: Attributes) -> dict[str, Any]:
    """The strides, dilations and pads of a window."""
    widths, automatic = attrs.integers("pads", ()), attrs.choice("auto_pad", _AUTO_PADS, "NOTSET")
    pads = tuple(zip(widths[: len(widths) // 2], widths[len(widths) // 2 :], strict=True))
    return {
        "strides": attrs.integers("strides", ()),
        "dilations": attrs.integers("dilations", ()),
        "pads": pads if automatic is None else automatic,
    }


@translates("Conv")
def conv(build: Builder, attrs: Attributes, x: Value, weight: Value, bias: Value | None = None) -> Value:
    attrs.ignore("kernel_shape")  # The weight says the same.
    return build("conv", x, weight, bias, groups=attrs.integer("group", 1), **sliding(attrs))


@translates("CausalConvWithState")
def causal_conv_with_state(
    build: Builder,
    attrs: Attributes,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    past_state: Value | None = None,
) -> list[Value]:
    """The standard has a body for it only where the file states the number of channels."""
    is_gated = attrs.choice("activation", {"none": False, "silu": True, "swish": True}, "none")
    dilation = attrs.integer("dilation", 1)
    result, state = build.add("causal_conv", [x, weight, bias, past_state], {"dilation": dilation}, 2)
    return [build("swish", result, alpha=1.0) if is_gated else result, state]


@translates("ConvTranspose")
def conv_transpose(
    build: Builder, attrs: Attributes, x: Value, weight: Value, bias: Value | None = None
) -> Value:
    attrs.ignore("kernel_shape")
    geometry = {"groups": attrs.integer("group", 1), **sliding(attrs)}
    weight = build("filters_first", weight, groups=geometry["groups"])
    pads, extra, size = (
        geometry.pop("pads"),
        attrs.integers("output_padding", ()),
        attrs.integers("output_shape", ()),
    )
    if size or isinstance(pads, str):
        return build(
            "deconv_centred", x, weight, bias, size=size, extra=extra, upper=pads == "same_upper", **geometry
        )
    if any(extra):
        pairs = zip(pads or [(0, 0)] * len(extra), extra, strict=True)
        pads = tuple((before, after - more) for (before, after), more in pairs)
    return build("deconv", x, weight, bias, pads=pads, **geometry)


@translates("DeformConv")
def deform_conv(
    build: Builder,
    attrs: Attributes,
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
) -> Value:
    attrs.ignore("kernel_shape")
    groups = {"groups": attrs.integer("group", 1), "offset_groups": attrs.integer("offset_group", 1)}
    return build(
        "deformable_conv", x, offset, mask, weight, bias, hard_edges=False, **groups, **sliding(attrs)
    )


@translates("MatMul")
def matmul(build: Builder, attrs: Attributes, left: Value, right: Value) -> Value:
    return build("matmul_with_vectors", left, right)


@translates("Gemm")
def gemm(build: Builder, attrs: Attributes, a: Value, b: Value, c: Value | None = None) -> Value:
    attrs.ignore("broadcast")
    alpha, beta = attrs.number("alpha", 1.0), attrs.number("beta", 1.0)
    a = build("transpose_matrices", a) if attrs.flag("transA") else a
    product = build("fc", a, b) if attrs.flag("transB") else matmul(build, attrs, a, b)
    if alpha.is_integer() and beta.is_integer():
        return _weighted_sum(build, product, alpha, c, beta)
    # Integers are scaled as real numbers, and the sum is cut back to an integer.
    real, c = build("as_float", product, dtype="float64"), c and build("as_float", c, dtype="float64")
    return build("cast_like", _weighted_sum(build, real, alpha, c, beta), product)


def _weighted_sum(build: Builder, product: Value, alpha: float, c: Value | None, beta: float) -> Value:
    product = scaled(build, product, alpha)
    return build("add", product, scaled(build, c, beta)) if c and beta else product


def scaled(build: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else build("mul_scalar", x, scalar=factor)


@translates("Einsum")
def einsum(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    return build("einsum", first, *rest, equation=attrs.text("equation"))


@translates("Det")
def det(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("determinant", x)
