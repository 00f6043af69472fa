"""Tensors made from attributes and shapes alone. They are constants as soon as those are plain numbers."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Node
from dnnlfuse.graph.operators.joining import broadcast
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite, composite_with, only_element, operator
from dnnlfuse.graph.traits import Traits
from dnnlfuse.graph.values import Array, Shape, TensorType, Value
from dnnlfuse.sizes import Size

INT64 = np.dtype(np.int64)


@composite
def full(build: Builder, *, shape: Shape, value: float, dtype: str) -> Value:
    return broadcast(build, build("cast", build.constant(value), dtype=dtype), shape)


@composite
def full_like(build: Builder, model: Value, *, value: float, dtype: str | None = None) -> Value:
    return build("full", shape=model.shape, value=value, dtype=dtype or model.dtype.name)


def _arange_type(*, count: int, dtype: str, start: float = 0, step: float = 1) -> TensorType:
    if count < 0:
        raise ValueError(f"it would have {count} elements")
    return TensorType((count,), np.dtype(dtype))


@operator(_arange_type)
def arange(*, count: int, dtype: str, start: float = 0, step: float = 1) -> Array:
    """The start and the step are converted to `dtype` first."""
    first, stride = (np.asarray(term).astype(dtype) for term in (start, step))
    return np.asarray(first + np.arange(count).astype(dtype) * stride)


@composite
def range_(build: Builder, start: Value, limit: Value, step: Value) -> Value:
    """The numbers from `start` up to `limit`, which is left out."""
    first, last, stride = terms = only_element(start, limit, step)
    if not stride:
        raise ValueError("its step is 0")
    if any(isinstance(term, float) and not term.is_integer() for term in terms):
        count = math.ceil((last - first) / stride)
    else:
        first, last, stride = (int(term) if isinstance(term, float) else term for term in terms)
        count = -((first - last) // stride)
    dtype = "float32" if start.dtype == np.float16 else start.dtype.name
    return build(
        "cast_like", build("arange", count=max(count, 0), dtype=dtype, start=first, step=stride), start
    )


@composite
def arange_like(
    build: Builder, model: Value, *, axis: int | None, start: float, step: float, repeats: int = 1
) -> Value:
    """As long as one axis of the model, or else of its whole shape. Each number comes `repeats` times."""
    shape = model.shape if axis is None else (model.shape[positive_axis(axis, model.rank)],)
    size = model.type.with_shape(shape).size
    numbers = build("arange", count=-(-size // repeats), dtype=model.dtype.name, start=start, step=step)
    numbers = build("repeat", numbers, axis=0, counts=(min(size, repeats),))
    return reshaped(build, build("slice_within", numbers, axis=0, start=0, stop=size), shape)


@operator(lambda *, elements, shape, dtype: TensorType(shape, np.dtype(dtype)))
def sizes(*, elements: Shape, shape: Shape, dtype: str) -> Array:
    """What `Builder.holding_sizes` adds."""
    return np.array(elements, dtype).reshape(shape)


def counts_in_whole_numbers(node: Node) -> bool:
    """For `arange` and `sizes`."""
    return all(isinstance(node.attrs.get(term, 0), int | Size) for term in ("start", "step"))


@composite_with(Traits(reads_types=True))
def shape_of(build: Builder, x: Value) -> Value:
    return build.holding_sizes(x.shape, TensorType((x.rank,), INT64))


@composite_with(Traits(reads_types=True))
def size_of(build: Builder, x: Value) -> Value:
    return build.holding_sizes([x.type.size], TensorType((), INT64))


@composite
def coordinates(build: Builder, model: Value, *, axes: Shape | None = None) -> Value:
    """Each element's position along `axes`, by default all, on a new last axis."""

    def along(axis: int) -> Value:
        positions = build("arange", count=model.shape[axis], dtype="int64")
        return broadcast(build, build("along_axis", positions, model, axis=axis), model.shape)

    chosen = range(model.rank) if axes is None else [positive_axis(axis, model.rank) for axis in axes]
    return build("stack", *map(along, chosen), axis=-1)


@composite
def diagonal_mask(build: Builder, *, shape: Shape, offset: int, part: str) -> Value:
    """True on the diagonal `offset` above the main one: `only` there, or `lower` or `upper` as well."""
    rows, columns = shape
    diagonal = build("arange", count=rows, dtype="int64", start=offset)
    comparison = {"only": "equal", "lower": "less_equal", "upper": "greater_equal"}[part]
    return build(
        comparison, build("arange", count=columns, dtype="int64"), reshaped(build, diagonal, (rows, 1))
    )


@composite
def triangle(build: Builder, x: Value, *, offset: int, part: str) -> Value:
    """Zero what lies outside `diagonal_mask`. A vector stands for each row of a square matrix."""
    mask = build("diagonal_mask", shape=(x.shape * 2)[-2:], offset=offset, part=part)
    return build("where", mask, x, build.constant(0, x.dtype))


@composite
def diagonal_or_matrix(build: Builder, x: Value, *, offset: int, axes: Shape = (0, 1)) -> Value:
    """The diagonal of a matrix, or the square matrix that has a vector as its diagonal."""
    if x.rank != 1:
        return build("diagonal", x, offset=offset, axes=axes)
    row = build("pad", x, pads=((max(offset, 0), max(-offset, 0)),))
    return build("triangle", row, offset=offset, part="only")
