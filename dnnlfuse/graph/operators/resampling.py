"""Resizing. Every kind is separable: along each axis, an output is a weighted sum of a few inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.joining import copies
from dnnlfuse.graph.registry import expect_shape, operator, widened
from dnnlfuse.graph.traits import Traits, spares_batch_axes
from dnnlfuse.graph.values import Array, Shape, TensorType, Value
from dnnlfuse.sizes import derived, example, varies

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


TapsFor = Callable[[int, int], Taps]
"""Takes the old and the new size of an axis."""


def resampled_to(build: Builder, x: Value, axes: Mapping[int, tuple[int, TapsFor]]) -> Value:
    """As `resampled`, given each axis' new size. Taps for sizes that vary are computed by the call."""
    if not varies([(x.shape[axis], size) for axis, (size, _) in axes.items()]):
        return resampled(build, x, {axis: taps(x.shape[axis], size) for axis, (size, taps) in axes.items()})
    dtype = "float64" if x.dtype == np.float64 else "float32"
    for axis, (size, taps) in list(axes.items())[::-1]:
        [width] = derived(_width, taps, x.shape[axis], size)
        has_weights = taps(*example((x.shape[axis], size))).weights is not None
        attrs = {"taps": taps, "inputs": x.shape[axis], "shape": (size, width), "dtype": dtype}
        indices, weights = (*build.add("tabulate_taps", [], attrs, 1 + has_weights), None)[:2]
        x = build("resample", x, indices, weights, axes=(axis,))
    return x


def _width(taps: TapsFor, inputs: int, outputs: int) -> tuple[int]:
    return (taps(inputs, outputs).indices.shape[1],)


def _table_types(*, taps: TapsFor, inputs: int, shape: Shape, dtype: str) -> list[TensorType]:
    return [TensorType(shape, np.dtype(each)) for each in ("int64", dtype)]


@operator(_table_types)
def tabulate_taps(*, taps: TapsFor, inputs: int, shape: Shape, dtype: str) -> Taps:
    return taps(inputs, shape[0])


def enlarged(build: Builder, x: Value, factors: Mapping[int, int]) -> Value:
    """Each element of an image is repeated along these axes, in one copy with the channels last."""
    order = (0, *range(2, x.rank), 1)
    counts = [factors.get(axis, 1) for axis in order]
    repeated = copies(build, build("transpose", x, axes=order), counts, of_elements=True)
    return build("transpose", repeated, axes=tuple(map(order.index, range(x.rank))))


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
