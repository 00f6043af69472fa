"""The anchors and the last step of a single-shot detector. Coordinates are fractions of the image."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.boxes import centred_of, moved, planes
from dnnlfuse.graph.operators.suppression import best_first, survivors
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape, operator
from dnnlfuse.graph.values import Array, TensorType, Value


@composite
def prior_boxes(
    build: Builder,
    x: Value,
    *,
    extents: tuple[tuple[float, float], ...],
    widths_by_height: bool,
    steps: tuple[float, float] | None,
    offsets: tuple[float, float],
    clip: bool,
) -> Value:
    """A box of each extent around each pixel. Pairs are (x, y).

    With `widths_by_height`, a width is given as a fraction of the image's height.
    """
    expect_rank(4, x)
    height, width = x.shape[2:]
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(-1, 1, 2)
    centres = (pixels + offsets) * (steps or (1 / width, 1 / height))
    halves = np.multiply(extents, (height / width if widths_by_height else 1, 1)) / 2
    corners = np.concatenate([centres - halves, centres + halves], axis=-1).reshape(1, -1, 4)
    return build.constant(corners.clip(0, 1) if clip else corners, x.dtype)


def _detections_type(scores: TensorType, deltas: TensorType, anchors: TensorType, **_: Any) -> TensorType:
    expect_rank(3, scores)
    batch, _classes, count = scores.shape
    expect_shape("loc_pred", deltas, (batch, 4 * count))
    expect_shape("anchor", anchors, (1, count, 4))
    return scores.with_shape([batch, count, 6])


@operator(_detections_type)
def detect_boxes(
    scores: Array,
    deltas: Array,
    anchors: Array,
    *,
    factors: tuple[float, ...],
    clip: bool,
    least_score: float,
    candidates: int | None,
    threshold: float | None,
    across_classes: bool,
) -> Array:
    """Rows of (class, score, *corners). Class 0 of `scores` is the background, and is not counted.

    A row that is suppressed, or is not among the `candidates`, stays in place with a class of -1.
    """
    results = np.full((len(scores), scores.shape[2], 6), -1, scores.dtype)
    for by_class, shifts, result in zip(scores[:, 1:], deltas, results, strict=True):
        best = by_class.max(axis=0, initial=-1)
        valid = np.flatnonzero((best >= least_score) & (best > -1))
        if not len(valid):
            continue
        shifts = planes(shifts.reshape(-1, 4).take(valid, 0))
        corners = moved(
            centred_of(planes(anchors[0].take(valid, 0))), shifts * np.array(factors, shifts.dtype)[:, None]
        )
        corners = corners.clip(0, 1) if clip else corners
        rows = result[: len(valid)]
        rows[:, 1], rows[:, 2:] = best[valid], corners.T
        if threshold is None:
            rows[:, 0] = by_class.take(valid, 1).argmax(axis=0)
            continue
        order = best_first(best[valid], candidates)
        rows[: len(order)] = rows[order]
        classes = by_class.take(valid[order], 1).argmax(axis=0)
        kept = survivors(corners.take(order, 1), threshold, None if across_classes else classes)
        rows[kept, 0] = classes[kept]
    return results
