"""Sorting, and non-maximum suppression."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.formats.onnx.export.writer import Operand, Writer, element_type, writes
from dnnlfuse.graph import Value

_INT64 = element_type(np.int64)


@writes("top_k")
def top_k(out: Writer, x: Value, *, axis: int, k: int | None, largest: bool) -> list[str]:
    count = out.vector([out.size(x, axis) if k is None else k])
    return out.emit_many("TopK", 2, x, count, axis=axis, largest=int(largest))


@writes("suppress_rows")
def suppress_rows(
    out: Writer,
    x: Value,
    *,
    box_column: int,
    score_column: int,
    class_column: int | None,
    background: int,
    score_above: float,
    candidates: int | None,
    threshold: float,
    across_classes: bool,
    centred: bool,
    convert: bool,
) -> str:
    if convert or not 0 <= threshold <= 1:
        raise NotImplementedError("ONNX's suppression converts no boxes, and needs a threshold from 0 to 1")
    emit, rows, width = out.emit, out.size(x, -2), out.size(x, -1)

    def number(value: float) -> Value:
        return out.constant(value, x.dtype)

    def columns(table: Operand, first: int, count: int = 1) -> str:
        return emit("Slice", table, out.vector([first]), out.vector([first + count]), out.vector([2]))

    def best_first(table: Operand, scores: str, count: Operand) -> tuple[str, str]:
        best, order = out.emit_many("TopK", 2, scores, count, axis=1)
        return best, emit("GatherND", table, order, batch_dims=1)

    tables = emit("Reshape", x, out.vector([-1, rows, width]))
    valid = emit("Greater", scores := columns(tables, score_column), number(score_above))
    if class_column is not None:
        valid = emit(
            "And", valid, emit("Not", emit("Equal", columns(tables, class_column), number(background)))
        )
    count = out.vector([rows if candidates is None else out.combine("Min", rows, candidates)])
    scores, tables = best_first(tables, emit("Where", valid, scores, number(-math.inf)), count)

    valid = emit("Greater", scores, number(-math.inf))
    # Ranks stand in for the scores, so that ties keep their order. Zero marks a row that is out.
    countdown = emit("Range", emit("Squeeze", count), out.constant(0, np.int64), out.constant(-1, np.int64))
    ranks = emit("Unsqueeze", emit("Cast", countdown, to=element_type(x.dtype)), out.vector([1]))
    ranks = contenders = emit("Where", valid, ranks, number(0))
    if class_column is not None and not across_classes:
        classes = emit("Cast", emit("Where", valid, columns(tables, class_column), number(0)), to=_INT64)
        contenders = emit("Where", _one_hot(out, classes), ranks, number(0))
    low, high = columns(tables, box_column, 2), columns(tables, box_column + 2, 2)
    if centred:
        half = emit("Mul", high, number(0.5))
        low, high = emit("Sub", low, half), emit("Add", low, half)
    boxes = emit("Concat", low, emit("Max", low, high), axis=2)  # ONNX would turn an inverted box around.
    limits = out.constant([threshold], np.float32), out.constant([0.5], np.float32)
    chosen = emit("NonMaxSuppression", boxes, emit("Transpose", contenders, perm=(0, 2, 1)), count, *limits)

    places = emit("Gather", chosen, out.vector([0, 2]), axis=1)
    kept = emit("ScatterND", emit("Mul", ranks, number(0)), places, emit("GatherND", ranks, places))
    kept, tables = best_first(tables, kept, count)
    tables = emit("Where", emit("Greater", kept, number(0)), tables, number(-1))
    widths = out.vector([0, 0, 0, 0, emit("Sub", out.vector([rows]), count), 0])
    return emit("Reshape", emit("Pad", tables, widths, number(-1)), out("shape_of", x))


def _one_hot(out: Writer, classes: str) -> str:
    """The last axis, of size 1, grows to have a place for each class from the lowest to the highest."""
    one = out.constant(1, np.int64)
    lowest, highest = (out.emit(op, classes, keepdims=0) for op in ("ReduceMin", "ReduceMax"))
    return out.emit("Equal", classes, out.emit("Range", lowest, out.emit("Add", highest, one), one))
