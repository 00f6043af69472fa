"""Layers: convolution, fully connected, pooling and normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

# Each layout, with the axes that put its channels second. Empty where they already are.
_LAYOUTS = {
    **dict.fromkeys(("NCW", "NCHW", "NCDHW"), ()),
    "NWC": (0, 2, 1),
    "NHWC": (0, 3, 1, 2),
    "NDHWC": (0, 4, 1, 2, 3),
}

_POOLS = {"max": "max_pool", "avg": "avg_pool", "sum": "sum_pool", "lp": "sum_pool"}


def in_layout(build: Builder, attrs: Attributes, layer: Callable[..., Value], *tensors: Value) -> Value:
    """Apply a channels-first `layer` to tensors that are laid out as the node says."""
    axes = attrs.choice("layout", _LAYOUTS, "NCHW")
    if not axes:
        return layer(*tensors)
    result = layer(*(build("transpose", tensor, axes=axes) for tensor in tensors))
    return build("transpose", result, axes=(0, *range(2, len(axes)), 1))


def sliding(attrs: Attributes) -> dict[str, Any]:
    return {
        "strides": attrs.integers("stride", ()),
        "pads": tuple((pad, pad) for pad in attrs.integers("pad", ())),
    }


def conv_geometry(attrs: Attributes) -> dict[str, Any]:
    return {
        "groups": attrs.integer("num_group", 1),
        "dilations": attrs.integers("dilate", ()),
        **sliding(attrs),
    }


def declared_filters(build: Builder, attrs: Attributes, weight: Value) -> Value:
    shape = (attrs.integer("num_filter"), None, *attrs.integers("kernel"))
    return build("checked", weight, role="weight", shape=shape)


def used_bias(attrs: Attributes, bias: Value | None, no_bias: bool = False) -> Value | None:
    if attrs.flag("no_bias", no_bias):
        return None
    if bias is None:
        raise ValueError("it has no bias input, yet no_bias is not set")
    return bias


@translates("Convolution Convolution_v1 _npx_convolution")
def convolution(
    build: Builder, attrs: Attributes, data: Value, weight: Value, bias: Value | None = None
) -> Value:
    def layer(data: Value, weight: Value) -> Value:
        weight = declared_filters(build, attrs, weight)
        return build("conv", data, weight, used_bias(attrs, bias), **conv_geometry(attrs))

    return in_layout(build, attrs, layer, data, weight)


@translates("FullyConnected _npx_fully_connected")
def fully_connected(
    build: Builder, attrs: Attributes, data: Value, weight: Value, bias: Value | None = None
) -> Value:
    weight = build("checked", weight, role="weight", shape=(attrs.integer("num_hidden"), None))
    bias = used_bias(attrs, bias)
    if bias and bias.constant and bias.shape[1:] == (1,):  # As sparse training stores it.
        bias = build("reshape", bias, shape=(-1,))
    return build("fc", build("flatten", data) if attrs.flag("flatten", True) else data, weight, bias)


def _pooling_window(attrs: Attributes) -> dict[str, Any]:
    """Empty for global pooling."""
    if attrs.flag("global_pool"):
        attrs.ignore("kernel", "stride", "pad", "pooling_convention")
        return {}
    round_up = attrs.choice("pooling_convention", {"valid": False, "full": True}, "valid")
    return {"kernel": attrs.integers("kernel"), "round_up": round_up, **sliding(attrs)}


@translates("Pooling _npx_pooling")
def pooling(build: Builder, attrs: Attributes, data: Value) -> Value:
    attrs.ignore("p_value", "count_include_pad", "output_size")
    op = attrs.choice("pool_type", _POOLS, "max")
    window = _pooling_window(attrs)
    if window and op == "avg_pool":
        window["count_pads"] = attrs.flag("count_include_pad", True)
    power = attrs.integer("p_value") if attrs.text("pool_type", "max") == "lp" else 1
    if power < 1:
        raise ValueError(f"p_value={power} is not positive")

    def layer(data: Value) -> Value:
        if power == 1:
            return build(op, data, **window)
        total = build(op, build("pow_scalar", data, scalar=power), **window)  # MXNet takes no magnitudes.
        return build("signed_root", total, degree=power)

    return in_layout(build, attrs, layer, data)


@translates("Pooling_v1")
def pooling_v1(build: Builder, attrs: Attributes, data: Value) -> Value:
    """It pads with zeros, even for a maximum, and always divides an average by the whole kernel."""
    op = attrs.choice("pool_type", {name: _POOLS[name] for name in ("max", "avg", "sum")}, "max")
    window = _pooling_window(attrs)
    if op == "max_pool" and any(map(any, window.get("pads", ()))):
        data = build("pad", data, pads=((0, 0), (0, 0), *window.pop("pads")))
    if op != "avg_pool" or not window:
        return build(op, data, **window)
    if not window["round_up"]:
        return build(op, data, count_pads=True, **window)
    return build("div_scalar", build("sum_pool", data, **window), scalar=math.prod(window["kernel"]))


@translates("BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm _npx_batch_norm")
def batch_norm(
    build: Builder,
    attrs: Attributes,
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
) -> Value:
    attrs.ignore("momentum", "use_global_stats", "output_mean_var", "ndev", "key")
    attrs.ignore("min_calib_range", "max_calib_range")
    scale = None if attrs.flag("fix_gamma", True) else gamma
    axis, epsilon = attrs.integer("axis", 1), attrs.number("eps", 1e-3)
    return build("batch_norm", data, scale, beta, moving_mean, moving_var, axis=axis, epsilon=epsilon)


@translates("_contrib_BatchNormWithReLU _sg_onednn_batch_norm")
def batch_norm_with_relu(
    build: Builder,
    attrs: Attributes,
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
) -> Value:
    return build("relu", batch_norm(build, attrs, data, gamma, beta, moving_mean, moving_var))


@translates("Dropout _npx_dropout")
def dropout(build: Builder, attrs: Attributes, data: Value) -> Value:
    ratio, axes = attrs.number("p", 0.5), attrs.integers("axes", ())
    if attrs.choice("mode", {"training": False, "always": True}, "training") and ratio > 0:
        return build("dropout", data, ratio=ratio, shared_axes=axes)
    return build("identity", data)
