"""Operators that pick or place elements by index.

Float indices are truncated. In the mode `raise`, a negative index counts from the end.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Node
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import (
    OutOfRangeError,
    composite,
    composite_with,
    expect_shape,
    like_first,
    operator,
)
from dnnlfuse.graph.traits import Traits
from dnnlfuse.graph.values import Array, Shape, TensorType, Value

OutOfRange = Literal["raise", "clip", "wrap"]

# How a scattered update meets the element that it lands on. Without one, it takes its place.
_COMBINATIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _positions(indices: Array, size: int, mode: OutOfRange) -> Array:
    positions = indices.astype(np.intp, copy=False)
    if mode == "raise":
        return positions
    return np.asarray(positions.clip(0, size - 1) if mode == "clip" else positions % max(size, 1))


@operator(like_first)
def in_range(x: Array, *, role: str, limit: int) -> Array:
    """`x`, provided that it lies from 0 up to `limit`, which is left out."""
    if (outside := x[(x < 0) | (x >= limit)]).size:
        raise ValueError(f"its {role} {outside[0]} is not from 0 to {limit - 1}")
    return x


def _gather_type(x: TensorType, indices: TensorType, *, axis: int, mode: OutOfRange = "raise") -> TensorType:
    axis = positive_axis(axis, x.rank)
    return x.with_shape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def _gathers_within_samples(node: Node) -> bool:
    """Each sample's rows from a table, or the same elements of each sample."""
    x, indices = node.operands
    return bool(x.constant if node.attrs["axis"] % x.rank == 0 else indices.constant)


@operator(_gather_type, Traits(parameters="indices", separable=_gathers_within_samples))
def gather(x: Array, indices: Array, *, axis: int, mode: OutOfRange = "raise") -> Array:
    # NumPy clips well, but wraps by repeated subtraction, which never ends for a huge index.
    positions = _positions(indices, x.shape[axis], "wrap" if mode == "wrap" else "raise")
    try:
        return np.asarray(x.take(positions, axis, mode=mode))
    except IndexError as error:
        if not (outside := positions[(positions < -x.shape[axis]) | (positions >= x.shape[axis])]).size:
            raise
        raise OutOfRangeError(outside_table(outside[0], x.shape[axis])) from error


def outside_table(index: int, entries: int) -> str:
    return (
        f"the index {index} is outside its table of {entries} entries. If that is a token "
        "id, use the model's own tokenizer; if it is a position, feed a shorter sequence"
    )


@composite_with(Traits(parameters="indices", codes="kept"))
def gather_or_slice(build: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    """`gather`. A single known index needs no copy."""
    result = _gather_type(x.type, indices.type, axis=axis)
    if not (indices.constant or indices.sizes) or indices.type.size != 1:
        return build("gather", x, indices, axis=axis)
    index, size = indices.sizes[0] if indices.sizes else int(indices.array().item()), x.shape[axis]
    if not -size <= index < size:
        raise ValueError(f"index {index} is out of bounds for axis {axis} with size {size}")
    start = index + size if index < 0 else index
    line = build("slice_within", x, axis=axis, start=start, stop=start + 1)
    return reshaped(build, line, result.shape)


def _elements_type(
    x: TensorType, indices: TensorType, *, axis: int, mode: OutOfRange = "raise"
) -> TensorType:
    axis = positive_axis(axis, x.rank)
    if indices.rank != x.rank or any(indices.shape[at] > x.shape[at] for at in range(x.rank) if at != axis):
        raise ValueError(f"indices of shape {indices.shape} do not fit the data")
    return x.with_shape(indices.shape)


def _elements(x: Array, indices: Array, axis: int, mode: OutOfRange = "raise") -> tuple[Array, ...]:
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = _positions(indices, x.shape[axis], mode)
    return tuple(index)


@operator(_elements_type)
def gather_elements(x: Array, indices: Array, *, axis: int, mode: OutOfRange = "raise") -> Array:
    """Each index stands for the element at its own place, but for `axis`."""
    return np.asarray(x[_elements(x, indices, axis, mode)])


@composite
def pick(
    build: Builder, x: Value, indices: Value, *, axis: int, mode: OutOfRange, keep: bool = False
) -> Value:
    """One element of each line along `axis`. The indices may have any shape that has one for each line."""
    axis = positive_axis(axis, x.rank)
    indices = reshaped(build, indices, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    picked = build("gather_elements", x, indices, axis=axis, mode=mode)
    return picked if keep else build("squeeze", picked, axes=(axis,))


def _slices_type(
    x: TensorType, indices: TensorType, *, batch_axes: int = 0, mode: OutOfRange = "raise"
) -> TensorType:
    if (
        not 0 <= batch_axes < indices.rank
        or not 1 <= indices.shape[-1] <= x.rank - batch_axes
        or indices.shape[:batch_axes] != x.shape[:batch_axes]
    ):
        raise ValueError("its indices do not fit the data")
    return x.with_shape(indices.shape[:-1] + x.shape[batch_axes + indices.shape[-1] :])


def _slices(x: Array, indices: Array, batch_axes: int = 0, mode: OutOfRange = "raise") -> tuple[Array, ...]:
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_axes] if batch_axes else ()
    along = (_positions(indices[..., at], x.shape[batch_axes + at], mode) for at in range(indices.shape[-1]))
    return (*batch, *along)


@operator(_slices_type)
def gather_nd(x: Array, indices: Array, *, batch_axes: int = 0, mode: OutOfRange = "raise") -> Array:
    """The last axis of `indices` holds coordinates in the axes of `x` that follow the shared `batch_axes`."""
    return np.asarray(x[_slices(x, indices, batch_axes, mode)])


def _scattered_type(
    x: TensorType, updates: TensorType, gathered: TensorType, combine: str | None
) -> TensorType:
    if combine not in (None, "mean", *_COMBINATIONS):
        raise ValueError(f"{combine!r} is not a way to combine updates")
    expect_shape("tensor of updates", updates, gathered.shape)
    return x


def _averaged(x: Array, index: tuple[Array, ...], updates: Array) -> Array:
    """The element itself counts too. Integers are summed without bound, and rounded down."""
    wide, divide = (np.float64, np.divide) if x.dtype.kind == "f" else (object, np.floor_divide)
    totals = _scattered(x.astype(wide), index, updates.astype(wide), "add")
    counts = _scattered(np.ones(x.shape, wide), index, np.ones(updates.shape, wide), "add")
    return np.asarray(divide(totals, counts)).astype(x.dtype)


def _scattered(x: Array, index: tuple[Array, ...], updates: Array, combine: str | None) -> Array:
    if combine == "mean":
        return _averaged(x, index, updates)
    result = x.copy()
    if combine:
        _COMBINATIONS[combine].at(result, index, updates)
    else:
        result[index] = updates
    return result


@operator(
    lambda x, indices, updates, *, axis, combine=None: _scattered_type(
        x, updates, _elements_type(x, indices, axis=axis), combine
    )
)
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, combine: str | None = None
) -> Array:
    """`x`, with `updates` where `gather_elements` would read."""
    return _scattered(x, _elements(x, indices, axis), updates, combine)


@operator(
    lambda x, indices, updates, *, combine=None: _scattered_type(
        x, updates, _slices_type(x, indices), combine
    )
)
def scatter_nd(x: Array, indices: Array, updates: Array, *, combine: str | None = None) -> Array:
    """`x`, with `updates` where `gather_nd` would read."""
    return _scattered(x, _slices(x, indices), updates, combine)


@composite
def assign_slice(
    build: Builder, x: Value, updates: Value, *, bounds: Sequence[Sequence[int | None]]
) -> Value:
    """`x`, with `updates` broadcast over a slice of its first axes."""
    axes = tuple(range(len(bounds)))
    places = build("slice", build("coordinates", x), axes=axes, bounds=bounds)
    updates = build("expand", build("cast_like", updates, x), shape=places.shape[:-1])
    return build("scatter_nd", x, places, updates)


@composite
def write_lines(
    build: Builder, x: Value, updates: Value, starts: Value | None, *, axis: int, wrap: bool
) -> Value:
    """`x`, with each sample's `updates` in a row along `axis`, from a start of its own."""
    axis = positive_axis(axis, x.rank)
    size, count = x.shape[axis], updates.shape[axis]
    if not axis or count > size:
        raise ValueError("its axis must not be the batch's, and must have room for the updates")
    expect_shape("tensor of updates", updates.type, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    expect_shape("tensor of starts", starts and starts.type, x.shape[:1])
    places = reshaped(build, build("arange", count=count, dtype="int64"), (count, *[1] * (x.rank - axis - 1)))
    if starts:
        starts = starts if wrap else build("in_range", starts, role="start", limit=size - count + 1)
        places = build("add", places, reshaped(build, starts, (x.shape[0], *[1] * (x.rank - 1))))
        places = build("gather", build("arange", count=size, dtype="int64"), places, axis=0, mode="wrap")
    return build("scatter_elements", x, build("expand", places, shape=updates.shape), updates, axis=axis)


def _one_hot_type(indices: TensorType, values: TensorType, *, depth: int, axis: int = -1) -> TensorType:
    expect_shape("pair of values", values, [2])
    if depth < 0:
        raise ValueError("its depth is negative")
    axis = positive_axis(axis, indices.rank + 1)
    return values.with_shape([*indices.shape[:axis], depth, *indices.shape[axis:]])


@operator(_one_hot_type)
def one_hot(indices: Array, values: Array, *, depth: int, axis: int = -1) -> Array:
    """`values` are (off, on). An index that is negative or too large turns nothing on."""
    positions = indices.astype(np.intp, copy=False).ravel()
    lines = np.flatnonzero((positions >= 0) & (positions < depth))
    result = np.full((positions.size, depth), values[0])
    result[lines, positions[lines]] = values[1]
    return np.moveaxis(result.reshape(*indices.shape, depth), -1, axis)


def _strides(build: Builder, shape: Shape, rank: int) -> Value:
    """In elements, along the first of `rank` axes."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return build.constant(np.reshape(strides, (-1,) + (1,) * (rank - 1)), np.int64)


@composite
def ravel_index(build: Builder, coordinates: Value, *, shape: Shape) -> Value:
    """Flat positions in `shape`, from coordinates that lie along the first axis."""
    if coordinates.shape[:1] != (len(shape),):
        raise ValueError(f"expected {len(shape)} coordinates along the first axis")
    strides = _strides(build, shape, coordinates.rank)
    terms = build("mul", build("cast_like", coordinates, strides), strides)
    return build("cast_like", build("reduce", terms, function="sum", axes=(0,)), coordinates)


@composite
def unravel_index(build: Builder, positions: Value, *, shape: Shape) -> Value:
    """The inverse of `ravel_index`. Positions wrap at the end of `shape`."""
    strides = _strides(build, shape, positions.rank + 1)
    sizes = build.constant(np.reshape(shape, strides.shape), np.int64)
    steps = build("div", build("cast_like", positions, strides), strides)
    return build("cast_like", build("sub", steps, build("mul", build("div", steps, sizes), sizes)), positions)
