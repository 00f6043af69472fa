"""Normalisations that compute their statistics from the data."""

from __future__ import annotations

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value


def _mean_and_deviation(build: Builder, x: Value, axis: int, epsilon: float, keep: bool) -> list[Value]:
    def mean(x: Value, keep: bool) -> Value:
        return build("reduce", x, function="mean", axes=(axis,), keep=keep)

    variance = mean(build("square", build("sub", x, mean(x, keep=True))), keep)
    return [mean(x, keep), build("sqrt", build("add_scalar", variance, scalar=epsilon))]


@translates("LayerNorm _npx_layer_norm")
def layer_norm(build: Builder, attrs: Attributes, data: Value, gamma: Value, beta: Value) -> list[Value]:
    axis, epsilon = attrs.integer("axis", -1), attrs.number("eps", 1e-5)
    results = [build("layer_norm_along", data, gamma, beta, axis=axis, epsilon=epsilon)]
    if attrs.flag("output_mean_var"):
        results += _mean_and_deviation(build, data, axis, epsilon, keep=True)
    return results


@translates("GroupNorm _npx_group_norm")
def group_norm(build: Builder, attrs: Attributes, data: Value, gamma: Value, beta: Value) -> list[Value]:
    groups, epsilon = attrs.integer("num_groups", 1), attrs.number("eps", 1e-5)
    results = [build("group_norm", data, gamma, beta, groups=groups, epsilon=epsilon)]
    if attrs.flag("output_mean_var"):
        grouped = build("channel_groups", data, groups=groups)
        results += _mean_and_deviation(build, grouped, -1, epsilon, keep=False)
    return results


@translates("InstanceNorm _npx_instance_norm")
def instance_norm(build: Builder, attrs: Attributes, data: Value, gamma: Value, beta: Value) -> Value:
    return build("group_norm", data, gamma, beta, epsilon=attrs.number("eps", 1e-3))


@translates("LRN")
def lrn(build: Builder, attrs: Attributes, data: Value) -> Value:
    size = attrs.integer("nsize")
    if size % 2 == 0:
        raise ValueError(f"nsize={size} is not odd")
    alpha, beta, bias = attrs.number("alpha", 1e-4), attrs.number("beta", 0.75), attrs.number("knorm", 2.0)
    return build("lrn", data, size=size, alpha=alpha, beta=beta, bias=bias)
