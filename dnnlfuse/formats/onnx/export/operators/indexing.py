"""Picking and placing elements by index, and finding them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.traced import counting, traced
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes, writes_if_needed
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.operators.searching import COUNT
from dnnlfuse.sizes import larger


def _within(out: Writer, indices: Value, size: int, mode: str) -> Value:
    indices = out.cast(indices, np.int64)
    if mode == "wrap":
        return out("mod", indices, out.number(size, np.int64))
    if mode == "clip":
        return out.value(out.emit("Clip", indices, *(out.number(end, np.int64) for end in (0, size - 1))))
    return indices


@writes("gather")
def gather(out: Writer, x: Value, indices: Value, *, axis: int, mode: str = "raise") -> str:
    return out.emit("Gather", x, _within(out, indices, x.shape[axis], mode), axis=axis)


@writes("gather_elements")
def gather_elements(out: Writer, x: Value, indices: Value, *, axis: int, mode: str = "raise") -> str:
    return out.emit("GatherElements", x, _within(out, indices, x.shape[axis], mode), axis=axis)


@writes("gather_nd")
def gather_nd(out: Writer, x: Value, indices: Value, *, batch_axes: int = 0, mode: str = "raise") -> Value:
    sizes = x.shape[batch_axes:][: int(indices.shape[-1])]
    if mode != "raise":
        columns = out.add("split", [indices], {"axis": -1, "sizes": (1,) * len(sizes)}, len(sizes))
        indices = out(
            "concat", *(_within(out, *pair, mode) for pair in zip(columns, sizes, strict=True)), axis=-1
        )
    result = out.emit("GatherND", x, out.cast(indices, np.int64), batch_dims=batch_axes)
    return out.value(result, (*indices.shape[:-1], *x.shape[batch_axes + len(sizes) :]))


def _scattered(
    out: Writer, op: str, x: Value, indices: Value, updates: Value, combine: str | None, **axis: int
) -> Value:
    indices, updates = out.cast(indices, np.int64), out.cast(updates, x.dtype)
    if combine == "mean":
        wide = np.float64 if x.dtype.kind == "f" else np.int64
        terms = out.cast(x, wide), out.cast(updates, wide)
        ones = (out("full_like", term, value=1) for term in terms)
        total, count = (
            _scattered(out, op, base, indices, more, "add", **axis) for base, more in (terms, ones)
        )
        return out.cast(out("div" if x.dtype.kind == "f" else "floor_div", total, count), x.dtype)
    if combine and x.dtype == np.float16:  # ONNX Runtime only replaces these.
        return out.cast(_scattered(out, op, out("widen", x), indices, updates, combine, **axis), x.dtype)
    if combine in ("max", "min"):
        out.require_opset(18)
    return out.value(out.emit(op, x, indices, updates, reduction=combine, **axis))


@writes("scatter_elements")
def scatter_elements(
    out: Writer, x: Value, indices: Value, updates: Value, *, axis: int, combine: str | None = None
) -> Value:
    return _scattered(out, "ScatterElements", x, indices, updates, combine, axis=axis)


@writes("scatter_nd")
def scatter_nd(out: Writer, x: Value, indices: Value, updates: Value, *, combine: str | None = None) -> Value:
    return _scattered(out, "ScatterND", x, indices, updates, combine)


@writes_if_needed("write_lines")
def write_lines(
    out: Writer, x: Value, updates: Value, starts: Value | None, *, axis: int, wrap: bool
) -> Value:
    axis %= x.rank
    size, count = x.shape[axis], updates.shape[axis]
    places = counting(out, count).reshape(count, *[1] * (x.rank - axis - 1))
    if starts:
        starts = starts if wrap else out("in_range", starts, role="start", limit=size - count + 1)
        places = places + traced(out, starts, dtype=np.int64)[0].reshape(-1, *[1] * (x.rank - 1))
    places = out("expand", _within(out, places.value, size, "wrap"), shape=updates.shape)
    return out("scatter_elements", x, places, updates, axis=axis)


@writes("one_hot")
def one_hot(out: Writer, indices: Value, values: Value, *, depth: int, axis: int = -1) -> Operand:
    """ONNX's operator counts a negative index from the end, and has kernels for few types."""
    axis %= indices.rank + 1
    places = counting(out, depth).reshape(depth, *[1] * (indices.rank - axis))
    chosen, pair = traced(out, out("expand_dims", out.cast(indices, np.int64), axes=(axis,)), values)
    result: Any = np.where(chosen == places, pair[1], pair[0])
    return out.value(result.value)


@writes_if_needed("ravel_index")
def ravel_index(out: Writer, coordinates: Value, *, shape: Shape) -> Value:
    coordinates = out.value(coordinates, (len(shape), *coordinates.shape[1:]))
    return out.spelled_out("ravel_index", coordinates, shape=shape)[0]


@writes("top_k")
def top_k(out: Writer, x: Value, *, axis: int, k: int | None, largest: bool) -> list[Value]:
    shape = list(x.shape)
    shape[axis] = shape[axis] if k is None else k
    results = out.emit_many("TopK", 2, x, out.vector([shape[axis]]), axis=axis, largest=int(largest))
    return [out.value(result, shape) for result in results]


@writes("shuffle")
def shuffle(out: Writer, x: Value) -> Value:
    lots = out.value(out.emit("RandomUniformLike", counting(out, x.shape[0], np.float32).value))
    return out("gather", x, out.add("top_k", [lots], {"axis": 0, "k": None, "largest": True}, 2)[1], axis=0)


def with_count(out: Writer, *found: Value) -> list[Value]:
    """For an operator whose results are padded: these are not, so cutting them to their count is free."""
    return [*found, out.holding_sizes(found[0].shape[:1], COUNT)]


@writes("true_positions")
def true_positions(out: Writer, x: Value) -> list[Value]:
    rows = out.emit("NonZero", out("reshape", out.cast(x, bool), shape=(math.prod(x.shape),)))
    return with_count(out, out("squeeze", out.value(rows, (1, None)), axes=(0,)))


@writes("unravel")
def unravel(out: Writer, positions: Value, shape: Value) -> Value:
    [rest], rows = traced(out, positions), list[Any]()
    for size in out.elements(shape)[::-1]:
        divisor = larger(size, 1)
        rows.insert(0, rest.apply("Mod", rest, divisor))
        rest = rest / divisor
    if not rows:
        return out("full", shape=(0, *positions.shape), value=0, dtype="int64")
    return out("stack", *(row.value for row in rows), axis=0)


@writes("distinct_slices")
def distinct_slices(out: Writer, x: Value, *, axis: int, ascending: bool) -> list[Value]:
    x = out.cast(x, np.int64 if x.dtype.kind != "f" else np.promote_types(x.dtype, np.float32))
    _, firsts, inverse, counts = out.emit_many("Unique", 4, x, axis=axis, sorted=int(ascending))
    found = out.value(firsts, [None])
    return with_count(out, found, out.value(inverse, [x.shape[axis]]), out.value(counts, found.shape))
