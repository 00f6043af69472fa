"""Layers that change the height and width: deconvolution, upsampling and adaptive pooling."""

from __future__ import annotations

import functools
from typing import Any

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.layers import conv_geometry, declared_filters, in_layout, used_bias
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

# Each mode of BilinearResize2D, with what it fixes.
_RESIZE_MODES: dict[str, dict[str, Any]] = {
    "size": {},
    "like": {},
    "odd_scale": {"keep_odd": True},
    "to_even_down": {"parity": 0, "step": -1},
    "to_even_up": {"parity": 0, "step": 1},
    "to_odd_down": {"parity": 1, "step": -1},
    "to_odd_up": {"parity": 1, "step": 1},
}


@translates("Deconvolution _npx_deconvolution")
def deconvolution(
    build: Builder, attrs: Attributes, data: Value, weight: Value, bias: Value | None = None
) -> Value:
    geometry, zeros = conv_geometry(attrs), (0,) * len(attrs.integers("kernel"))
    del geometry["pads"]
    pad, adj, target = (attrs.integers(key, ()) or zeros for key in ("pad", "adj", "target_shape"))

    def layer(data: Value, weight: Value) -> Value:
        weight = declared_filters(build, attrs, build("filters_first", weight, groups=geometry["groups"]))
        operands = (data, weight, used_bias(attrs, bias, no_bias=True))
        if any(target):
            return build("deconv_to_size", *operands, size=target, **geometry)
        pads = tuple((cut, cut - extra) for cut, extra in zip(pad, adj, strict=True))
        return build("deconv", *operands, pads=pads, **geometry)

    return in_layout(build, attrs, layer, data, weight)


@translates("UpSampling")
def upsampling(build: Builder, attrs: Attributes, data: Value, *rest: Value) -> Value:
    attrs.ignore("num_args", "num_filter")
    scale = attrs.integer("scale")
    adds = attrs.choice("multi_input_mode", {"concat": False, "sum": True}, "concat")
    if attrs.choice("sample_type", {"nearest": False, "bilinear": True}):
        return _learnt_upsampling(build, data, rest, scale, channels=attrs.integer("num_filter"))
    parts = [build("repeat_pixels", part, data, scale=scale) for part in (data, *rest)]
    if adds or not rest:
        return functools.reduce(functools.partial(build, "add"), parts)
    return build("concat", *parts, axis=1)


def _learnt_upsampling(
    build: Builder, data: Value, rest: tuple[Value, ...], scale: int, channels: int
) -> Value:
    if len(rest) != 1:
        raise ValueError(f"it has {1 + len(rest)} inputs, expected (data, weight)")
    side, cut = 2 * scale - scale % 2, scale // 2
    weight = build("checked", rest[0], role="weight", shape=(channels, 1, side, side))
    return build("deconv", data, weight, groups=channels, strides=(scale, scale), pads=((cut, cut),) * 2)


@translates("_contrib_BilinearResize2D")
def bilinear_resize(build: Builder, attrs: Attributes, data: Value, like: Value | None = None) -> Value:
    attrs.ignore("height", "width", "scale_height", "scale_width")
    mode = attrs.text("mode", "size")
    how = {"align_corners": attrs.flag("align_corners", True), **attrs.choice("mode", _RESIZE_MODES, "size")}
    if (mode == "like") != (like is not None):
        raise ValueError("a second input goes with mode='like', and with no other")
    if like:
        return build("resize_linear_like", data, like, **how)
    if "parity" in how:
        return build("resize_linear_to_parity", data, **how)
    if mode == "odd_scale" or "scale_height" in attrs:
        scales = (attrs.number("scale_height"), attrs.number("scale_width"))
        return build("resize_linear_by", data, scales=scales, **how)
    return build("resize_linear", data, size=(attrs.integer("height", 1), attrs.integer("width", 1)), **how)


@translates("_contrib_AdaptiveAvgPooling2D")
def adaptive_avg_pooling(build: Builder, attrs: Attributes, data: Value) -> Value:
    # MXNet 2 gives this operator the attributes of Pooling, and reads none of them.
    attrs.ignore("kernel", "stride", "pad", "pool_type", "pooling_convention", "global_pool")
    return build("adaptive_avg_pool", data, size=attrs.integers("output_size", ()) or (1,))
