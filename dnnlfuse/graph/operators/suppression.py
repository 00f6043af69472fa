"""Non-maximum suppression."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnlfuse.graph.operators.boxes import centred_of, corners_of, overlaps, planes, with_areas
from dnnlfuse.graph.operators.searching import COUNT, padded
from dnnlfuse.graph.registry import expect_rank, expect_shape, operator
from dnnlfuse.graph.values import Array, TensorType

# A block of candidates meets this many kept boxes at a time, so that their overlaps stay in the cache.
_BLOCK, _RIVALS = 128, 384


def best_first(scores: Array, limit: int | None = None) -> Array:
    """The indices of the `limit` highest scores. Ties keep their order, and NaN comes last."""
    costs = -scores
    if limit is None or not 0 < limit < len(costs):
        return np.argsort(costs, kind="stable")[:limit]
    contenders = np.flatnonzero(~(costs > np.partition(costs, limit - 1)[limit - 1]))
    return contenders[np.argsort(costs[contenders], kind="stable")[:limit]]


def survivors(
    corners: Array, threshold: float, classes: Array | None = None, limit: int | None = None
) -> Array:
    """Of planes given best first, the ascending indices of the first `limit` boxes that are kept.

    A box goes if its overlap with a kept box of its class is above `threshold`.
    """
    if classes is None:
        return _greedy(with_areas(corners), threshold, None, limit)
    order = np.argsort(classes, kind="stable")
    kept = _greedy(with_areas(corners.take(order, 1)), threshold, classes[order], None)
    return np.sort(order[kept])[:limit]


def _greedy(boxes: Array, threshold: float, classes: Array | None, limit: int | None) -> Array:
    """The classes are ascending. A box is not looked at before its turn, so `limit` saves the rest."""

    def clashes(rows: Array, columns: Array) -> Array:
        close = overlaps(boxes.take(rows, 1), boxes.take(columns, 1)) > threshold
        return close if classes is None else close & (classes[rows, None] == classes[columns])

    everyone = np.arange(boxes.shape[1])
    kept = everyone[:0]
    for start in range(0, len(everyone), _BLOCK):
        block = everyone[start : start + _BLOCK]
        rivals = kept if classes is None else kept[classes[kept] == classes[start]]
        for first in range(0, len(rivals), _RIVALS):
            block = block[~clashes(block, rivals[first : first + _RIVALS]).any(axis=1)]
        kept = np.concatenate([kept, block[_unbeaten(clashes(block, block))]])
        if limit is not None and len(kept) >= limit:
            break
    return kept[:limit]


def _unbeaten(clashes: Array) -> list[int]:
    """This part is sequential, and an integer's bits are a far cheaper set than an array is."""
    winners, beaten = [], 0
    for index, row in enumerate(np.packbits(clashes, axis=1, bitorder="little")):
        if not beaten >> index & 1:
            winners.append(index)
            beaten |= int.from_bytes(row.tobytes(), "little")
    return winners


def _suppressed_type(
    x: TensorType, *, box_column: int, score_column: int, class_column: int | None, **_: Any
) -> TensorType:
    if x.rank < 2 or x.dtype.kind != "f":
        raise ValueError("expected floating-point data of rank 2 or more")
    for column in (box_column, box_column + 3, score_column, class_column or 0):
        if not 0 <= column < x.shape[-1]:
            raise ValueError(f"its rows of {x.shape[-1]} numbers have no column {column}")
    return x


@operator(_suppressed_type)
def suppress_rows(
    x: Array,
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
) -> Array:
    """Each table's surviving rows, best first, and then rows of -1. `convert` gives boxes the other form."""
    tables = x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:])
    results = np.full(tables.shape, -1, x.dtype)
    box = slice(box_column, box_column + 4)
    for table, result in zip(tables, results, strict=True):
        valid = np.flatnonzero(table[:, score_column] > score_above)
        if class_column is not None:
            valid = valid[table[:, class_column][valid] != background]
        rows = table[valid[best_first(table[:, score_column][valid], candidates)]]
        boxes = planes(rows[:, box])
        corners = corners_of(boxes) if centred else boxes
        classes = None if class_column is None or across_classes else rows[:, class_column].astype(np.int32)
        if convert:  # MXNet takes a negative first number for an empty row, and leaves it as it is.
            rows[:, box] = np.where(boxes[0] < 0, boxes, corners if centred else centred_of(corners)).T
        kept = survivors(corners, threshold, classes)
        result[: len(kept)] = rows[kept]
    return results.reshape(x.shape)


def _selected_type(
    boxes: TensorType, scores: TensorType, *_: TensorType | None, limit: int, centred: bool
) -> list[TensorType]:
    expect_rank(3, scores)
    batch, classes, count = scores.shape
    expect_shape("tensor of boxes", boxes, (batch, count, 4))
    return [COUNT.with_shape([batch * classes * min(max(limit, 0), count), 3]), COUNT]


@operator(_selected_type)
def select_boxes(
    boxes: Array, scores: Array, threshold: Array, score_above: Array | None, *, limit: int, centred: bool
) -> list[Array]:
    """Padded rows of (image, class, box), with up to `limit` survivors of each class, and their count.

    `scores` are (image, class, box). A box may be given by either of its diagonals.
    """
    if not 0 <= (most := threshold.item()) <= 1:
        raise ValueError(f"its overlap threshold {most:g} is not from 0 to 1")
    corners, limit = planes(boxes), min(max(limit, 0), scores.shape[2])
    if centred:
        corners = corners_of(corners)
    else:
        corners = np.concatenate([bound(corners[:2], corners[2:]) for bound in (np.minimum, np.maximum)])
    valid = np.ones(scores.shape, bool) if score_above is None else scores > score_above.item()
    rows: list[Array] = [np.zeros((0, 3), np.int64)]
    for image, class_ in np.argwhere(valid.any(axis=2)).tolist():
        candidates = np.flatnonzero(valid[image, class_])
        candidates = candidates[best_first(scores[image, class_, candidates])]
        kept = candidates[survivors(corners[:, image].take(candidates, 1), most, limit=limit)]
        rows.append(np.stack(np.broadcast_arrays(image, class_, kept), axis=1))
    found = np.concatenate(rows)
    return [padded(found, math.prod(scores.shape[:2]) * limit), np.array(len(found))]
