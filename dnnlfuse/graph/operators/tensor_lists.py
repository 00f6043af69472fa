"""Lists of tensors whose length only a call knows.

A *packed* list is two tensors, so that a loop or a branch carries it as it does any other. The first is a
vector of the items' elements, one item after another. The second is a table with a row for each item, which
holds its number of elements and then its shape. A negative position counts from the end.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.creation import INT64
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import OutOfRangeError, composite, contents, expect_rank, only_element, operator
from dnnlfuse.graph.values import Array, Shape, TensorType, Value
from dnnlfuse.sizes import divided_up, smaller

UNLIKE_ITEMS = "the tensors of a sequence that a loop or a branch makes must have one rank and element type"


def _index(position: int, count: int, beyond: int = 0) -> int:
    if not -count <= position < count + beyond:
        raise OutOfRangeError(f"its sequence of {count} tensors has no position {position}")
    return position + count if position < 0 else position


def _span(table: Array, position: Array) -> tuple[int, slice]:
    """An item's row, and where its elements lie."""
    index = _index(position.item(), len(table))
    start = table[:index, 0].sum()
    return index, slice(start, start + table[index, 0])


# Not folded, so that export can follow a list from its start.
@operator(lambda *, dtype: [TensorType((0,), np.dtype(dtype)), TensorType((0, 1), INT64)], foldable=False)
def empty_list(*, dtype: str) -> list[Array]:
    """It takes the rank and the element type of the first item that is inserted."""
    return [np.empty(0, dtype), np.empty((0, 1), INT64)]


def _inserted_types(
    elements: TensorType, table: TensorType, x: TensorType, position: TensorType | None = None
) -> list[TensorType]:
    if (table.shape[1] != 1 + x.rank or elements.dtype != x.dtype) and table.shape[0]:
        raise NotImplementedError(UNLIKE_ITEMS)
    return [x.with_shape([elements.size + x.size]), table.with_shape([table.shape[0] + 1, 1 + x.rank])]


@operator(_inserted_types)
def list_insert(elements: Array, table: Array, x: Array, position: Array | None = None) -> list[Array]:
    """By default at the end."""
    index = len(table) if position is None else _index(position.item(), len(table), beyond=1)
    start, rows = table[:index, 0].sum(), table.reshape(len(table), 1 + x.ndim)
    elements = elements.astype(x.dtype, copy=False)
    return [
        np.concatenate([elements[:start], x.ravel(), elements[start:]]),
        np.concatenate([rows[:index], [(x.size, *x.shape)], rows[index:]]),
    ]


def _erased_types(elements: TensorType, table: TensorType, position: TensorType) -> list[TensorType]:
    if not table.shape[0]:
        raise ValueError("its sequence is empty")
    return [elements, table.with_shape([table.shape[0] - 1, table.shape[1]]), TensorType((), INT64)]


@operator(_erased_types)
def list_erase_padded(elements: Array, table: Array, position: Array) -> list[Array]:
    """The erased elements go to the end. The last result is the number of those before them."""
    index, span = _span(table, position)
    moved = np.concatenate([elements[: span.start], elements[span.stop :], elements[span]])
    return [moved, np.delete(table, index, 0), np.array(len(elements) - table[index, 0])]


@composite
def list_erase(build: Builder, elements: Value, table: Value, position: Value) -> list[Value]:
    padded, rows, count = build.add("list_erase_padded", [elements, table, position], {}, 3)
    return [build("leading", padded, count, axis=0), rows]


@operator(lambda table, position: table.with_shape([table.shape[1] - 1]))
def list_item_shape(table: Array, position: Array) -> Array:
    return table[_index(position.item(), len(table)), 1:]


@operator(lambda elements, table, position, *, shape: elements.with_shape(shape))
def list_item_shaped(elements: Array, table: Array, position: Array, *, shape: Shape) -> Array:
    return elements[_span(table, position)[1]].reshape(shape)


@composite
def list_item(build: Builder, elements: Value, table: Value, position: Value) -> Value:
    shape = build("list_item_shape", table, position)
    return _in_shape(build, "list_item_shaped", [elements, table, position], shape)


def _in_shape(build: Builder, op: str, operands: Sequence[Value], shape: Value, **attrs: int) -> Value:
    """What follows then depends on that shape alone, and not on the whole table."""
    return build("with_contents", *operands, shape, operator=op, keys=("shape",), results=1, **attrs)


def _joined_shape_type(table: TensorType, *, axis: int, stacks: bool) -> TensorType:
    return table.with_shape([table.shape[1] - 1 + stacks])


@operator(_joined_shape_type)
def list_joined_shape(table: Array, *, axis: int, stacks: bool) -> Array:
    shapes = np.insert(table[:, 1:], axis, 1, axis=1) if stacks else table[:, 1:]
    joined = shapes[0].copy()
    joined[axis] = shapes[:, axis].sum()
    if np.delete(shapes != joined, axis, 1).any():
        raise ValueError(
            f"the tensors of its sequence differ in shape, so cannot be joined along axis {axis}"
        )
    return np.asarray(joined)


@operator(lambda elements, table, *, shape, axis: elements.with_shape(shape))
def list_joined_shaped(elements: Array, table: Array, *, shape: Shape, axis: int) -> Array:
    sizes, rows = table[:, 0], math.prod(shape[:axis])
    if rows == 1 or not elements.size:
        return elements.reshape(shape)
    if (sizes == sizes[0]).all():
        return elements.reshape(len(sizes), rows, -1).swapaxes(0, 1).reshape(shape)
    items = np.split(elements, sizes.cumsum()[:-1])
    return np.concatenate([item.reshape(rows, -1) for item in items], axis=1).reshape(shape)


@composite
def list_joined(build: Builder, elements: Value, table: Value, *, axis: int, stacks: bool) -> Value:
    """If it `stacks`, the axis is a new one."""
    if not table.shape[0]:
        raise ValueError("its sequence is empty")
    axis = positive_axis(axis, table.shape[1] - 1 + stacks)
    shape = build("list_joined_shape", table, axis=axis, stacks=stacks)
    return _in_shape(build, "list_joined_shaped", [elements, table], shape, axis=axis)


def _parts_types(x: TensorType, lengths: TensorType, *, axis: int, keep: bool) -> list[TensorType]:
    positive_axis(axis, x.rank)
    expect_rank(1, lengths)
    return [x.with_shape([x.size]), TensorType((lengths.size, x.rank + keep), INT64)]


@operator(_parts_types)
def list_of_parts(x: Array, lengths: Array, *, axis: int, keep: bool) -> list[Array]:
    """The parts of `x` that have these lengths, packed. Unless it is to `keep` the axis, they lose it."""
    _check_lengths(lengths.tolist(), x.shape[axis])
    shapes = np.tile(x.shape, (len(lengths), 1))
    shapes[:, axis] = lengths
    table = np.column_stack([shapes.prod(1), shapes if keep else np.delete(shapes, axis, 1)])
    return [np.concatenate([part.ravel() for part in np.split(x, lengths.cumsum()[:-1], axis)]), table]


def _check_lengths(lengths: Sequence[int], size: int) -> None:
    if any(length < 0 for length in lengths) or sum(lengths) != size:
        raise ValueError(f"parts of the lengths {tuple(lengths)!s:.80} do not make up an axis of {size}")


def _common_length(split: Value | None) -> int:
    length: int = only_element(split)[0] if split else 1
    if length < 1:
        raise ValueError(f"its parts have the length {length}, which is not positive")
    return length


@composite
def part_lengths(build: Builder, x: Value, split: Value | None, *, axis: int) -> Value:
    """`split` lists them, or is the length of all parts but a shorter last one. By default that is 1."""
    size = x.shape[positive_axis(axis, x.rank)]
    if split and split.rank:
        return build("cast", split, dtype="int64")
    length = _common_length(split)
    left = build("arange", count=divided_up(size, length), dtype="int64", start=size, step=-length)
    return build("minimum", left, build.holding_sizes([length], TensorType((), INT64)))


def _keeps_axis(split: Value | None, keep: bool) -> bool:
    """The standard keeps it wherever there is a `split`. But PyTorch writes `unbind` with a split of 1."""
    return keep or bool(split and split.rank) or _common_length(split) != 1


@composite
def split_to_list(build: Builder, x: Value, split: Value | None, *, axis: int, keep: bool) -> Sequence[Value]:
    attrs = {"axis": axis, "keep": _keeps_axis(split, keep)}
    return build.add("list_of_parts", [x, build("part_lengths", x, split, axis=axis)], attrs, 2)


@composite
def part_at(
    build: Builder, x: Value, split: Value | None, position: Value, *, axis: int, keep: bool
) -> Value:
    """One item of `split_to_list`, as a view wherever the position is known beforehand."""
    axis = positive_axis(axis, x.rank)
    size, keep = x.shape[axis], _keeps_axis(split, keep)
    if not (split and keep):
        return build("gather_or_slice", x, reshaped(build, position, (1,) * keep), axis=axis)
    if split.rank:
        [lengths] = contents(split)
        _check_lengths(lengths, size)
        edges = [sum(lengths[:at]) for at in range(len(lengths) + 1)]
        if not position.constant:  # To index a list would tie the plan to one position.
            return _between_edges(build, x, edges, reshaped(build, position, (1,)), axis)
        index = _index(position.array().item(), len(lengths))
        start, stop = edges[index : index + 2]
    else:
        length = _common_length(split)
        start = length * _index(only_element(position)[0], divided_up(size, length))
        stop = smaller(start + length, size)
    return build("slice_within", x, axis=axis, start=start, stop=stop)


def _between_edges(build: Builder, x: Value, edges: Sequence[int], position: Value, axis: int) -> Value:
    type = TensorType((len(edges) - 1,), INT64)
    bounds = (
        build("gather", build.holding_sizes(some, type), position, axis=0) for some in (edges[:-1], edges[1:])
    )
    settings = {"operator": "slice_clamped", "keys": ("starts", "stops"), "axes": (axis,), "steps": None}
    return build("with_contents", x, *bounds, results=1, **settings)


@composite
def one_of(build: Builder, position: Value, *items: Value) -> Value:
    if items and not position.constant and all(item.type == items[0].type for item in items):
        return build("gather", build("stack", *items, axis=0), reshaped(build, position, ()), axis=0)
    return items[_index(only_element(position)[0], len(items))]


@composite
def if_present(build: Builder, x: Value, is_present: Value) -> Value:
    """`x`, provided that it is no mere stand-in for the content of an empty optional."""
    if not only_element(is_present)[0]:
        raise OutOfRangeError("its optional is empty")
    return x
