"""Resizing. Every kind is separable: along each axis, an output is a weighted sum of a few inputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.registry import expect_shape, operator, positive_axis, widened
from dnnlfuse.graph.traits import Traits, spares_batch_axes
from dnnlfuse.graph.values import Array, Shape, TensorType, Value

_T = TypeVar("_T")


class Taps(NamedTuple):
    """Each is (outputs, taps). Without weights, an output is a copy of its one input."""

    indices: Array
    weights: Array | None = None


def nearest_taps(positions: Array, inputs: int) -> Taps:
    """`positions` are rounded down."""
    return Taps(np.clip(np.floor(positions), 0, inputs - 1).astype(np.int64)[:, None])


def linear_taps(positions: Array, inputs: int) -> Taps:
    positions = np.clip(positions, 0, inputs - 1)
    left = np.floor(positions)
    indices = np.minimum(left[:, None] + (0, 1), inputs - 1).astype(np.int64)
    return Taps(indices, np.stack([1 - (positions - left), positions - left], axis=1))


def cubic_weights(away: Array, slope: float = -0.75) -> Array:
    """Keys' filter at these distances. The default is the slope that OpenCV and PyTorch use."""
    near, far = ((slope + 2) * away - (slope + 3)) * away**2 + 1, slope * (away - 1) * (away - 2) ** 2
    return np.asarray(np.where(away <= 1, near, far * (away < 2)))


def resampled(build: Builder, x: Value, taps: Mapping[int, Taps]) -> Value:
    """For composites: `x`, resampled along each axis that has taps."""
    dtype = np.float64 if x.dtype == np.float64 else np.float32
    operands: list[Value | None] = []
    for indices, weights in taps.values():
        operands += build.constant(indices), None if weights is None else build.constant(weights, dtype)
    return build("resample", x, *operands, axes=tuple(taps)) if taps else x


def by_axis(axes: Shape, taps: Sequence[_T | None]) -> Iterator[tuple[int, _T, _T | None]]:
    for axis, indices, weights in zip(axes, taps[0::2], taps[1::2], strict=True):
        if indices is None:
            raise ValueError(f"axis {axis} has no indices")
        yield axis, indices, weights


def _resample_type(x: TensorType, *taps: TensorType | None, axes: Shape) -> TensorType:
    shape = list(x.shape)
    for axis, indices, weights in by_axis(axes, taps):
        expect_shape("weights", weights, indices.shape)
        shape[positive_axis(axis, x.rank)] = indices.shape[0]
    return x.with_shape(shape)


@operator(_resample_type, Traits(parameters="taps", separable=spares_batch_axes))
def resample(x: Array, *taps: Array | None, axes: Shape) -> Array:
    """`taps` holds the indices and the weights for each of `axes` in turn."""
    for axis, indices, weights in by_axis(axes, taps):
        if weights is None:
            x = x.take(indices[:, 0], axis)
        else:
            spread = (-1,) + (1,) * (x.ndim - 1 - axis % x.ndim)
            terms = (
                widened(x).take(i, axis) * w.reshape(spread)
                for i, w in zip(indices.T, weights.T, strict=True)
            )
            x = np.asarray(sum(terms))
    return x
