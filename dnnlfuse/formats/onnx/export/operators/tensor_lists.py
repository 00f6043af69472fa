"""Lists of tensors. A packed one stays two tensors in the file, so loops and branches need no sequences."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dnnlfuse.formats.onnx.export.traced import Traced, counting, traced
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes, writes_if_needed
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.sizes import Size
from dnnlfuse.sizes.polynomials import Polynomial

# The width of an empty list's table is a free size, which stays with the list through loops and branches.
# The first item that is inserted tells the rank that this size stands for.
_RANKS: WeakKeyDictionary[Writer, dict[Polynomial, int]] = WeakKeyDictionary()


def _rank_of_items(out: Writer, table: Value) -> int:
    if not isinstance(width := table.shape[1], Size):
        return width - 1
    if (rank := _RANKS.get(out, {}).get(width.polynomial)) is None:
        raise NotImplementedError("the rank of the tensors in its sequence is known only during a call")
    return rank


def _flat(out: Writer, x: Operand) -> Value:
    return out.value(out.emit("Reshape", x, out.vector([-1])), [None])


def _shaped(out: Writer, x: Operand, shape: Sequence[int]) -> Value:
    return out.value(out.emit("Reshape", x, out.vector(shape), allowzero=1), shape)


def _before(out: Writer, x: Operand, stop: Operand) -> str:
    return out.emit("Slice", x, out.vector([0]), stop)


def _from(out: Writer, x: Operand, start: Operand) -> str:
    return out.emit("Slice", x, start, out.vector([np.iinfo(np.int64).max]))


def _start(out: Writer, table: Operand, index: Operand) -> str:
    """Where an item's elements begin, as a vector of one."""
    sizes = out.emit("Gather", _before(out, table, index), out.constant(0, np.int64), axis=1)
    return out.emit("ReduceSum", sizes, keepdims=1)


def _place(out: Writer, table: Value, position: Value) -> tuple[Value, str, str, Any]:
    """An item's index from the front, the start and the end of its elements, and its row."""
    [index] = traced(out, _flat(out, position), dtype=np.int64)
    row = Traced(out, out.emit("Gather", table, index.value))[0]
    index = np.where(index < 0, index + table.shape[0], index).value
    start = _start(out, table, index)
    return index, start, out.emit("Add", start, row[0].value), row


@writes("empty_list")
def empty_list(out: Writer, *, dtype: str) -> list[Value]:
    elements, table = out.constant([], dtype), out.constant(np.empty((0, 1), np.int64))
    return [elements, out.restated(out.emit("Identity", table), (0, None))]


@writes("list_insert")
def list_insert(
    out: Writer, elements: Value, table: Value, x: Value, position: Value | None = None
) -> list[Value]:
    width = 1 + x.rank if out.made_by(table, "empty_list") else table.shape[1]
    if isinstance(width, Size):
        rank = _RANKS.setdefault(out, {}).setdefault(width.polynomial, x.rank)
    else:
        rank = width - 1
    if rank != x.rank:
        raise NotImplementedError("the tensors of its sequence differ in rank")
    rows = out.emit("Reshape", table, out.vector([-1, 1 + rank]))
    row = out.emit("Unsqueeze", out.vector([x.type.size, *x.shape]), out.vector([0]))
    parts: list[list[Operand]] = [[out.cast(elements, x.dtype), _flat(out, x)], [rows, row]]
    if position:
        index = out.cast(_flat(out, position), np.int64)
        places: list[Operand] = [_start(out, rows, index), index]
        pairs = zip(parts, places, strict=True)
        parts = [[_before(out, old, at), new, _from(out, old, at)] for (old, new), at in pairs]
    joined = [out.emit("Concat", *some, axis=0) for some in parts]
    return [out.restated(joined[0], [None]), out.restated(joined[1], (None, width))]


@writes("list_erase")
def list_erase(out: Writer, elements: Value, table: Value, position: Value) -> list[Value]:
    index, start, stop, _ = _place(out, table, position)
    cuts = (elements, start, stop), (table, index, out.combine("Add", out.name_of(index), 1))
    kept = [
        out.emit("Concat", _before(out, x, first), _from(out, x, last), axis=0) for x, first, last in cuts
    ]
    return [out.restated(kept[0], [None]), out.restated(kept[1], (None, table.shape[1]))]


def _item_shape(out: Writer, table: Value, row: Any) -> list[int]:
    return out.elements(out.restated(out.name_of(row[1:].value), [_rank_of_items(out, table)]))


@writes("list_item")
def list_item(out: Writer, elements: Value, table: Value, position: Value) -> Value:
    _, start, stop, row = _place(out, table, position)
    return _shaped(out, out.emit("Slice", elements, start, stop), _item_shape(out, table, row))


def _packed_places(out: Writer, lengths: Any, shape: Shape, axis: int) -> Any:
    """Where a tensor's lines lie once its parts along `axis` are packed. A line spans the later axes."""
    rows, columns = math.prod(shape[:axis]), counting(out, shape[axis])
    ends = lengths.through("cumsum", axis=0)
    owners = (columns[:, None] >= ends).astype(np.int64).through("reduce", function="sum", axes=(1,))
    starts, widths = (x.through("gather", owners, axis=0) for x in (ends - lengths, lengths))
    return _flat(out, (starts * (rows - 1) + columns + counting(out, rows)[:, None] * widths).value)


def _lines(out: Writer, x: Value, shape: Shape, axis: int) -> Value:
    return _shaped(out, x, (math.prod(shape[: axis + 1]), math.prod(shape[axis + 1 :])))


@writes("list_joined")
def list_joined(out: Writer, elements: Value, table: Value, *, axis: int, stacks: bool) -> Value:
    rows = Traced(out, table)
    shape = _item_shape(out, table, rows[0])
    axis = positive_axis(axis, len(shape) + stacks)
    if stacks:
        return out(
            "move_axes", _shaped(out, elements, (table.shape[0], *shape)), sources=(0,), targets=(axis,)
        )
    lengths = rows[:, 1 + axis]
    [shape[axis]] = out.elements(lengths.through("reduce", function="sum").value)
    if not axis:
        return _shaped(out, elements, shape)
    places = _packed_places(out, lengths, tuple(shape), axis)
    return _shaped(out, out.emit("Gather", _lines(out, elements, tuple(shape), axis), places), shape)


@writes("list_of_parts")
def list_of_parts(out: Writer, x: Value, lengths: Value, *, axis: int, keep: bool) -> list[Value]:
    axis, sizes = positive_axis(axis, x.rank), Traced(out, lengths)
    elements: Operand = x
    if axis:
        lines, places = _lines(out, x, x.shape, axis), Traced(out, _packed_places(out, sizes, x.shape, axis))
        elements = out.emit("ScatterND", lines, places[:, None].value, lines)
    others = [sizes * 0 + size for size in (*x.shape[:axis], *x.shape[axis + 1 :])]
    columns = [math.prod(others, start=sizes), *others[:axis], *[sizes] * keep, *others[axis:]]
    table: Any = np.stack(columns, axis=1)
    return [_flat(out, elements), out.value(table.value, (None, len(columns)))]


@writes_if_needed("part_lengths")
def part_lengths(out: Writer, x: Value, split: Value, *, axis: int) -> Value:
    [length] = traced(out, split, dtype=np.int64)
    return out.value(np.minimum(length.apply("Range", x.shape[axis], 0, -length), length).value)


@writes_if_needed("part_at")
def part_at(out: Writer, x: Value, split: Value | None, position: Value, *, axis: int, keep: bool) -> Value:
    if split and not (keep or split.rank):  # ONNX's inference would keep the axis.
        [length] = traced(out, split)
        return out.provided((length == 1).value, out("part_at", x, None, position, axis=axis, keep=False))
    shape = list[int | None](x.shape)
    shape[axis] = None
    return out.restated(
        out.emit("SequenceAt", out.emit("SplitToSequence", x, split, axis=axis), position), shape
    )


@writes_if_needed("one_of")
def one_of(out: Writer, position: Value, *items: Value) -> Value:
    if len({item.rank for item in items}) != 1:
        raise NotImplementedError("the tensors of its sequence differ in rank")
    return out.value(
        out.emit("SequenceAt", out.emit("SequenceConstruct", *items), position), [None] * items[0].rank
    )


@writes_if_needed("if_present")
def if_present(out: Writer, x: Value, is_present: Value) -> Value:
    return out.restated(out.name_of(out.provided(is_present, x)), x.shape)
