"""Preparing pictures: one of (height, width, channels), or a batch of them. Resizing agrees with OpenCV's."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.resampling import Taps, cubic_weights, linear_taps, nearest_taps
from dnnlfuse.graph.operators.resizing import output_indices, pixel_centres, resized
from dnnlfuse.graph.registry import composite, operator
from dnnlfuse.graph.values import Array, Shape, TensorType, Value

FIXED_POINT_ONE = 2048


def _batch_axes(x: Value) -> int:
    if x.rank not in (3, 4):
        raise ValueError("expected a picture of rank 3, or a batch of them")
    return x.rank - 3


@composite
def picture_channels_first(build: Builder, x: Value) -> Value:
    return build("transpose", x, axes=(0, 3, 1, 2) if _batch_axes(x) else (2, 0, 1))


@composite
def crop_picture(build: Builder, x: Value, *, corner: Shape, size: Shape) -> Value:
    first = _batch_axes(x)
    bounds = tuple((start, start + length, 1) for start, length in zip(corner, size, strict=True))
    if not all(0 <= start < end <= x.shape[axis] for axis, (start, end, _) in enumerate(bounds, first)):
        raise ValueError(f"a crop of {tuple(size)} at {tuple(corner)} does not lie within the picture")
    return build("slice", x, axes=(first, first + 1), bounds=bounds)


@composite
def flip_picture(build: Builder, x: Value, *, axis: int) -> Value:
    return build("slice", x, axes=(_batch_axes(x) + axis,), bounds=((None, None, -1),))


def _cubic_taps(inputs: int, outputs: int) -> Taps:
    positions = pixel_centres(inputs, outputs)[:, None]
    indices = np.floor(positions).astype(np.int64) + np.arange(-1, 3)
    return Taps(np.clip(indices, 0, inputs - 1), cubic_weights(np.abs(indices - positions)))


def _area_taps(inputs: int, outputs: int) -> Taps:
    if outputs > inputs:
        raise NotImplementedError("resizing by area can only shrink a picture")
    starts = output_indices(outputs)[:, None] * inputs
    indices = starts // outputs + np.arange(inputs // outputs + 2)
    covered = np.minimum((indices + 1) * outputs, starts + inputs) - np.maximum(indices * outputs, starts)
    return Taps(np.minimum(indices, inputs - 1), np.maximum(covered, 0) / inputs)


_METHODS = {
    "nearest": lambda old, new: nearest_taps(output_indices(new) * (1 / (new / old)), old),
    "linear": lambda old, new: linear_taps(pixel_centres(old, new), old),
    "cubic": _cubic_taps,
    "area": _area_taps,
}


@composite
def resize_picture(build: Builder, x: Value, *, size: Shape, method: str) -> Value:
    """A single size is that of the shorter side. Bytes may be one level from OpenCV's if cubic or by area."""
    first = _batch_axes(x)
    old = x.shape[first:-1]
    size = tuple(side * size[0] // min(old) for side in old) if len(size) == 1 else tuple(size)
    if size == old or x.dtype.kind == "f" or method == "nearest":
        return resized(build, x, size, _METHODS[method], first)
    if x.dtype != np.uint8:
        raise NotImplementedError(f"a picture of {x.dtype} cannot be interpolated")
    if method == "linear":
        taps = (build.constant(_fixed_point_taps(*sides)) for sides in zip(old, size, strict=True))
        return build("interpolate_bytes", x, *taps)
    exact = resized(build, build("cast", x, dtype="float32"), size, _METHODS[method], first)
    rounded = build("clip", build("add_scalar", exact, scalar=0.5), a_min=0, a_max=255)
    return build("cast", rounded, dtype="uint8")


def _fixed_point_taps(inputs: int, outputs: int) -> Array:
    """The rows are the two neighbours of each output, and then their weights."""
    positions = pixel_centres(inputs, outputs).astype(np.float32)
    left = np.floor(positions)
    weights = np.rint(np.stack([1 - (positions - left), positions - left]) * FIXED_POINT_ONE)
    return np.asarray(np.concatenate([np.clip([left, left + 1], 0, inputs - 1), weights]), np.int32)


def _interpolated_type(x: TensorType, rows: TensorType, columns: TensorType) -> TensorType:
    return x.with_shape([*x.shape[:-3], rows.shape[1], columns.shape[1], x.shape[-1]])


@operator(_interpolated_type)
def interpolate_bytes(x: Array, rows: Array, columns: Array) -> Array:
    """Bilinear, dropping the bits that OpenCV drops: one level's difference can change a model's answer."""
    channels = x.shape[-1]
    lines = x.reshape(*x.shape[:-2], x.shape[-2] * channels)
    left, right = (columns[:2, :, None] * channels + np.arange(channels)).reshape(2, -1)
    left_weight, right_weight = columns[2:].repeat(channels, axis=1)
    across = (lines.take(left, -1) * left_weight + lines.take(right, -1) * right_weight) >> 4
    above, below = ((across.take(rows[side], -2) * rows[2 + side, :, None]) >> 16 for side in (0, 1))
    return np.asarray((above + below + 2) >> 2).reshape(*above.shape[:-1], columns.shape[1], channels)
