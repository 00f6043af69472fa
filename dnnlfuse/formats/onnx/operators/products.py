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


@translates("MatMul")
def matmul(build: Builder, attrs: Attributes, left: Value, right: Value) -> Value:
    return build("matmul_with_vectors", left, right)


@translates("Gemm")
def gemm(build: Builder, attrs: Attributes, a: Value, b: Value, c: Value | None = None) -> Value:
    def scaled(x: Value, key: str) -> Value:
        factor = attrs.number(key, 1.0)
        return x if factor == 1 else build("mul_scalar", x, scalar=factor)

    attrs.ignore("broadcast")
    a = build("transpose", a, axes=(1, 0)) if attrs.flag("transA") else a
    product = scaled(build("fc", a, b) if attrs.flag("transB") else build("matmul", a, b), "alpha")
    return (
        product if attrs.number("beta", 1.0) == 0 or c is None else build("add", product, scaled(c, "beta"))
    )


@translates("Einsum")
def einsum(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    return build("einsum", first, *rest, equation=attrs.text("equation"))
