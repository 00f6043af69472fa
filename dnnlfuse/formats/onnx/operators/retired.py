"""The experimental operators that left the standard with opset 10. Old converters wrote them."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.products import scaled
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.formats.onnx.operators.slicing import slice_
from dnnlfuse.graph import Builder, Value


@translates("Affine")
def affine(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("add_scalar", scaled(build, x, attrs.number("alpha", 1.0)), scalar=attrs.number("beta", 0.0))


@translates("Scale")
def scale(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("mul_scalar", x, scalar=attrs.number("scale", 1.0))


@translates("ImageScaler")
def image_scaler(build: Builder, attrs: Attributes, x: Value) -> Value:
    bias = attrs.numbers("bias", ())
    image = build("checked", x, role="input", shape=(None, len(bias) or None, None, None))
    result = scale(build, attrs, image)
    if not bias:
        return result
    return build("add", result, build("cast_like", build.constant([[[each]] for each in bias]), x))


@translates("Crop")
def crop(build: Builder, attrs: Attributes, x: Value) -> Value:
    """A `scale` is the result's height and width, and then the right and the bottom border do not count."""
    left, top, right, bottom = border = attrs.integers("border")
    if min(border) < 0:
        raise ValueError(f"its border {border} is negative")
    x = build("checked", x, role="input", shape=(None,) * 4)
    if size := attrs.integers("scale", ()):
        return build("crop", x, axes=(2, 3), sizes=size, starts=(top, left))
    rows = build("slice_within", x, axis=2, start=top, stop=-bottom or None)
    return build("slice_within", rows, axis=3, start=left, stop=-right or None)


@translates("ScaledTanh")
def scaled_tanh(build: Builder, attrs: Attributes, x: Value) -> Value:
    return scaled(build, build("tanh", scaled(build, x, attrs.number("beta"))), attrs.number("alpha"))


@translates("ParametricSoftplus")
def parametric_softplus(build: Builder, attrs: Attributes, x: Value) -> Value:
    return scaled(build, build("softrelu", scaled(build, x, attrs.number("beta"))), attrs.number("alpha"))


@translates("DynamicSlice")
def dynamic_slice(
    build: Builder, attrs: Attributes, x: Value, starts: Value, ends: Value, axes: Value | None = None
) -> Sequence[Value]:
    return slice_(build, attrs, x, starts, ends, axes)
