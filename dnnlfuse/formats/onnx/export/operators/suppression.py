"""Non-maximum suppression."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.operators.indexing import with_count
from dnnlfuse.formats.onnx.export.traced import Traced, counting, traced
from dnnlfuse.formats.onnx.export.writer import Writer, writes
from dnnlfuse.graph import Value
from dnnlfuse.graph.operators.boxes import centred_of, corners_of
from dnnlfuse.sizes import smaller


def best_first(scores: Traced, limit: int | None = None) -> Any:
    """For each row, the places of its `limit` highest scores. Ties keep their order."""
    out, length = scores.out, scores.value.shape[1]
    how = {"axis": 1, "k": length if limit is None else smaller(limit, length), "largest": True}
    return Traced(out, out.add("top_k", [scores.value], how, 2)[1])


def picked(table: Traced, places: Traced) -> Any:
    """For each image, its rows at these places."""
    return table.through("gather_nd", places[:, :, None], batch_axes=1)


def survivors(
    corners: Any, contends: Any, threshold: float, classes: Any = None, limit: int | None = None
) -> Any:
    """Flags of (image, box), for planes of corners that are given best first."""
    if threshold < 0:
        raise NotImplementedError("ONNX's suppression needs a threshold that is not negative")
    out, count = contends.out, contends.value.shape[1]
    # Ranks stand in for the scores, so that ties keep their order. Zero marks a box that is out.
    ranks: Any = np.where(contends, count - counting(out, count, np.float32), 0)
    ranks = ranks[:, None]
    if classes is not None:
        whole: Any = np.where(contends, classes.astype(np.int64), 0)
        kinds = Traced(out, out.value(out.emit("Unique", whole.value), [None]))
        ranks = np.where(whole[:, None] == kinds[:, None], ranks, 0)
    low, high = corners[:2], corners[2:]
    boxes: Any = np.concatenate([low, np.maximum(low, high)])  # ONNX would turn an inverted box around.
    chosen = out.emit(
        "NonMaxSuppression",
        boxes.transpose(1, 2, 0).astype(np.float32).value,
        ranks.value,
        out.vector([count if limit is None else limit]),
        out.constant([min(threshold, 1)], np.float32),
        out.constant([0.5], np.float32),
    )
    places = out("gather", out.value(chosen, (None, 3)), out.constant([0, 2]), axis=1)
    none = out("full_like", contends.value, value=0, dtype="float32")
    marks = out("full", shape=places.shape[:1], value=1, dtype="float32")
    return Traced(out, out("scatter_nd", none, places, marks)) > 0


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
) -> Value:
    tables = Traced(out, out("widen", x)).reshape(math.prod(x.shape[:-2]), *x.shape[-2:])
    valid = tables[:, :, score_column] > score_above
    if class_column is not None:
        valid = valid & (tables[:, :, class_column] != background)
    scores: Any = np.where(valid, tables[:, :, score_column], -math.inf)
    order = best_first(scores, candidates)
    rows = picked(tables, order)
    boxes = rows[:, :, box_column : box_column + 4].transpose(2, 0, 1)
    corners = corners_of(boxes) if centred else boxes
    classes = None if class_column is None or across_classes else rows[:, :, class_column]
    kept = survivors(corners, picked(valid, order), threshold, classes)
    if convert:  # MXNet takes a negative first number for an empty row, and leaves it as it is.
        other: Any = np.where(boxes[0] < 0, boxes, corners if centred else centred_of(corners))
        parts = rows[:, :, :box_column], other.transpose(1, 2, 0), rows[:, :, box_column + 4 :]
        rows = np.concatenate(parts, axis=2)
    rows = picked(np.where(kept[:, :, None], rows, -1), best_first(kept))  # type: ignore[arg-type]
    lacking = x.shape[-2] - rows.value.shape[1]
    padded = out.emit(
        "Pad", rows.value, out.vector([0, 0, 0, 0, lacking, 0]), out.number(-1, rows.value.dtype)
    )
    return out("reshape", out.value(padded, tables.value.shape), shape=x.shape)


@writes("select_boxes")
def select_boxes(
    out: Writer,
    boxes: Value,
    scores: Value,
    threshold: Value,
    score_above: Value | None,
    *,
    limit: int,
    centred: bool,
) -> list[Value]:
    boxes, scores, threshold = (x.value for x in traced(out, boxes, scores, threshold, dtype=np.float32))
    limits = out.vector([limit]), threshold, score_above and out.cast(score_above, np.float32)
    chosen = out.emit("NonMaxSuppression", boxes, scores, *limits, center_point_box=int(centred))
    return with_count(out, out.value(chosen, (None, 3)))
