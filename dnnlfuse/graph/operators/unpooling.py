"""Where the maxima of a pooling lie, and putting them back there."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.layers import deconv_window, pool_window
from dnnlfuse.graph.registry import composite, contents, expect_shape, operator
from dnnlfuse.graph.values import Array, Shape, TensorType, Value


def _positions_type(x: TensorType, *, column_major: bool, **attrs: Any) -> TensorType:
    return TensorType((*x.shape[:2], *pool_window(x.shape, **attrs).output), np.dtype(np.int64))


@operator(_positions_type)
def max_pool_positions(x: Array, *, column_major: bool, **attrs: Any) -> Array:
    """Of each window's first maximum, in the flattened tensor. `column_major` concerns the spatial axes."""
    window, area = pool_window(x.shape, **attrs), math.prod(x.shape[2:])
    places = np.arange(area).reshape((1, 1, *x.shape[2:]), order="F" if column_major else "C")
    shape = (*x.shape[:2], *window.output)
    best, found = np.zeros(shape, x.dtype), np.full(shape, -1, np.int64)
    for (_, seen), (_, place) in zip(
        window.taps(window.padded(x)), window.taps(window.padded(places, -1)), strict=True
    ):
        wins = (place >= 0) & ((seen > best) | (found < 0))
        best, found = np.where(wins, seen, best), np.where(wins, place, found)
    planes = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(window.output))
    return np.asarray(found + planes * area)


@composite
def max_unpool(
    build: Builder, x: Value, positions: Value, shape: Value | None, *, kernel: Shape, **sliding: Any
) -> Value:
    """Zeros, with `x` at its flat `positions`. The default shape is the smallest that pools to x's."""
    expect_shape("tensor of indices", positions.type, x.shape)
    smallest = (*x.shape[:2], *deconv_window(x.shape, (1, 1, *kernel), **sliding).inner_span)
    sizes = tuple(contents(shape)[0] or smallest)
    zeros = build("full", shape=(math.prod(sizes),), value=0, dtype=x.dtype.name)
    flat = (build("reshape", part, shape=(x.type.size,)) for part in (positions, x))
    return build("reshape", build("scatter_elements", zeros, *flat, axis=0), shape=sizes)
