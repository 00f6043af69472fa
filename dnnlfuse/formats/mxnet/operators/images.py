"""The picture transforms that Gluon exports in front of a network."""

from __future__ import annotations

import numpy as np

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_INTERPOLATIONS = {"0": "nearest", "1": "linear", "2": "cubic", "3": "area"}


@translates("_image_to_tensor _npx__image_to_tensor")
def to_tensor(build: Builder, attrs: Attributes, data: Value) -> Value:
    planes = build("picture_channels_first", build("cast", data, dtype="float32"))
    return build("div_scalar", planes, scalar=255.0)


@translates("_image_normalize _npx__image_normalize")
def normalize(build: Builder, attrs: Attributes, data: Value) -> Value:
    for op, key in (("sub", "mean"), ("div", "std")):
        if key in attrs:
            by_channel = build.constant(np.reshape(attrs.numbers(key), (-1, 1, 1)), np.float32)
            data = build(op, data, build("cast_like", by_channel, data))
    return data


@translates("_image_resize _npx__image_resize")
def resize(build: Builder, attrs: Attributes, data: Value) -> Value:
    size, keep_ratio = attrs.integers("size")[::-1], attrs.flag("keep_ratio")
    if len(size) not in (1, 2):
        raise ValueError("its size is neither one number nor a width and a height")
    size = size * 2 if len(size) == 1 and not keep_ratio else size
    return build("resize_picture", data, size=size, method=attrs.choice("interp", _INTERPOLATIONS, "1"))


@translates("_image_crop _npx__image_crop")
def crop(build: Builder, attrs: Attributes, data: Value) -> Value:
    corner, size = (attrs.integer("y"), attrs.integer("x")), (attrs.integer("height"), attrs.integer("width"))
    return build("crop_picture", data, corner=corner, size=size)


@translates("_image_flip_left_right _npx__image_flip_left_right")
def flip_left_right(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("flip_picture", data, axis=1)


@translates("_image_flip_top_bottom _npx__image_flip_top_bottom")
def flip_top_bottom(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("flip_picture", data, axis=0)
