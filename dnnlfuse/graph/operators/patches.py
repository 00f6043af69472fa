"""Putting an image together from the patches that a window sees."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.layers import conv_window
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape
from dnnlfuse.graph.values import Shape, Value


@composite
def sum_patches(build: Builder, x: Value, *, image: Shape, kernel: Shape, **sliding: Any) -> Value:
    """From (batch, channels x kernel positions, window positions). Where patches overlap, they add up."""
    expect_rank(3, x)
    window = conv_window((1, 1, *image), (1, 1, *kernel), **sliding)
    taps, places, pixels = math.prod(kernel), math.prod(window.output), math.prod(image)
    batch, channels = x.shape[0], x.shape[1] // taps
    expect_shape("data", x.type, (batch, channels * taps, places))
    canvas = build("full", shape=(batch, channels, pixels + 1), value=0, dtype=x.dtype.name)

    within = np.indices(kernel).reshape(len(kernel), -1).T * window.dilations - window.before
    points = within[:, None] + np.indices(window.output).reshape(len(kernel), -1).T * window.strides
    flat = np.ravel_multi_index(tuple(np.moveaxis(points, -1, 0)), image, "clip")
    # What falls on the padding goes to a spare pixel.
    targets = np.where(((points >= 0) & (points < image)).all(-1), flat, pixels).ravel()

    x = reshaped(build, x, (batch, channels, taps * places))
    indices = build("expand", build.constant(targets), shape=x.shape)
    sums = build("scatter_elements", canvas, indices, x, axis=2, combine="add")
    return reshaped(build, build("crop", sums, axes=(2,), sizes=(pixels,)), (batch, channels, *image))
