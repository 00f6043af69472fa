"""Normalisations."""

from __future__ import annotations

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value


def _epsilon(attrs: Attributes) -> float:
    attrs.ignore("stash_type")  # Statistics are never computed in less than float32.
    return attrs.number("epsilon", 1e-5)


@translates("BatchNormalization")
def batch_norm(
    build: Builder, attrs: Attributes, x: Value, scale: Value, bias: Value, mean: Value, variance: Value
) -> Value:
    attrs.ignore("momentum", "is_test")
    if attrs.flag("training_mode") or attrs.outputs > 1:
        raise NotImplementedError("training mode is not supported")
    if attrs.flag("spatial", True):
        # Only with a single channel may the data be a vector.
        op = "batch_norm_of_one_channel" if scale.scalar() is not None else "batch_norm"
        return build(op, x, scale, bias, mean, variance, axis=1, epsilon=_epsilon(attrs))
    scale, bias, mean, variance = (
        build("along_axis", part, x, axis=1) for part in (scale, bias, mean, variance)
    )
    factor = build("mul", scale, _inverse_root(build, variance, _epsilon(attrs)))
    return build("add", build("mul", build("sub", x, mean), factor), bias)


@translates("InstanceNormalization")
def instance_norm(build: Builder, attrs: Attributes, x: Value, scale: Value, bias: Value) -> Value:
    return build("group_norm", x, scale, bias, epsilon=_epsilon(attrs))


@translates("GroupNormalization")
def group_norm(build: Builder, attrs: Attributes, x: Value, scale: Value, bias: Value) -> Value:
    return build("group_norm", x, scale, bias, groups=attrs.integer("num_groups"), epsilon=_epsilon(attrs))


@translates("LayerNormalization")
def layer_norm(
    build: Builder, attrs: Attributes, x: Value, scale: Value, bias: Value | None = None
) -> list[Value]:
    axis, epsilon = attrs.integer("axis", -1), _epsilon(attrs)
    result = layer_normalized(build, x, scale, bias, axis, epsilon)
    if attrs.outputs == 1:
        return [result]
    wide = build("cast", x, dtype=attrs.dtype("stash_type") if "stash_type" in attrs else "float32")
    mean = build("mean_from", wide, axis=axis)
    return [result, mean, _inverse_rms(build, build("sub", wide, mean), axis, epsilon)]


def layer_normalized(
    build: Builder, x: Value, scale: Value, bias: Value | None, axis: int, epsilon: float
) -> Value:
    """The usual form is the plain operator, which the quantizer knows."""
    if axis == -1 and all(
        part.constant and part.rank == 1 < part.type.size for part in (scale, bias) if part
    ):
        return build("layer_norm", x, scale, bias, epsilon=epsilon)
    return build("layer_norm_from", x, scale, bias, axis=axis, epsilon=epsilon)


@translates("RMSNormalization SimplifiedLayerNormalization")
def rms_norm(build: Builder, attrs: Attributes, x: Value, scale: Value) -> Value:
    return rms_normalized(build, x, scale, attrs.integer("axis", -1), _epsilon(attrs))


def rms_normalized(build: Builder, x: Value, scale: Value, axis: int, epsilon: float) -> Value:
    x = build("widen", x)
    normal = build("mul", x, _inverse_rms(build, x, axis, epsilon))
    return build("cast_like", build("mul", normal, scale), scale)


def _inverse_rms(build: Builder, x: Value, axis: int, epsilon: float) -> Value:
    return _inverse_root(build, build("mean_from", build("square", x), axis=axis), epsilon)


def _inverse_root(build: Builder, variance: Value, epsilon: float) -> Value:
    return build("rsqrt", build("add_scalar", variance, scalar=epsilon))


@translates("LpNormalization")
def lp_norm(build: Builder, attrs: Attributes, x: Value) -> Value:
    """A line of zeros stays zero."""
    wide = build("widen", x)
    norm = build("norm", wide, order=attrs.integer("p", 2), axes=(attrs.integer("axis", -1),), keep=True)
    divisor = build("where", norm, norm, build("number_like", wide, value=1))
    return build("cast_like", build("div", wide, divisor), x)


@translates("MeanVarianceNormalization")
def mean_variance_norm(build: Builder, attrs: Attributes, x: Value) -> Value:
    is_early = attrs.opset < 9
    axes = None if is_early and attrs.flag("across_channels") else attrs.integers("axes", (0, 2, 3)) or None
    wide = build("widen", x)
    centred = build("sub", wide, build("reduce", wide, function="mean", axes=axes, keep=True))
    if is_early and not attrs.flag("normalize_variance", True):
        return build("cast_like", centred, x)
    deviation = build("sqrt", build("variance", wide, axes=axes, keep=True))
    normal = build("div", centred, build("add_scalar", deviation, scalar=attrs.number("epsilon", 1e-9)))
    return build("cast_like", normal, x)


@translates("LRN")
def lrn(build: Builder, attrs: Attributes, x: Value) -> Value:
    alpha, beta, bias = attrs.number("alpha", 1e-4), attrs.number("beta", 0.75), attrs.number("bias", 1.0)
    return build("lrn", x, size=attrs.integer("size"), alpha=alpha, beta=beta, bias=bias)
