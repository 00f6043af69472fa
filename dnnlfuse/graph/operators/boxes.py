"""The geometry of boxes.

A tensor holds a box along its last axis: as corners (left, top, right, bottom), or `centred` as
(x, y, width, height). The functions work on *planes*, with that axis first, for NumPy's loops to be long.
"""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph.registry import expect_rank, expect_shape, operator, widened
from dnnlfuse.graph.values import Array, TensorType


def planes(boxes: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(widened(boxes), -1, 0))


def corners_of(centred: Array) -> Array:
    half = centred[2:] / 2
    return np.concatenate([centred[:2] - half, centred[:2] + half])


def centred_of(corners: Array) -> Array:
    return np.concatenate([(corners[:2] + corners[2:]) / 2, corners[2:] - corners[:2]])


def with_areas(corners: Array) -> Array:
    width, height = np.maximum(corners[2:] - corners[:2], 0)
    return np.concatenate([corners, [width * height]])


def overlaps(rows: Array, columns: Array) -> Array:
    """Intersection over union, for each pair of boxes `with_areas`. Two empty boxes give NaN."""
    rows = rows[:, :, None]
    sides = np.minimum(rows[2:4], columns[2:4, None])
    sides -= np.maximum(rows[:2], columns[:2, None])
    shared, union = np.maximum(sides, 0, out=sides)
    shared *= union
    np.add(rows[4], columns[4], out=union)
    union -= shared
    return np.asarray(np.divide(shared, union, out=shared))


def moved(anchors: Array, deltas: Array) -> Array:
    """The corners of centred anchors, shifted by fractions of their sizes and scaled by logarithms."""
    centres, sizes = deltas[:2] * anchors[2:] + anchors[:2], np.exp(deltas[2:]) * anchors[2:]
    return corners_of(np.concatenate([centres, sizes]))


def _overlaps_type(first: TensorType, second: TensorType, *, centred: bool) -> TensorType:
    for boxes in (first, second):
        expect_shape("boxes", boxes, (*boxes.shape[:-1], 4))
    return first.with_shape([*first.shape[:-1], *second.shape[:-1]])


@operator(_overlaps_type)
def box_overlaps(first: Array, second: Array, *, centred: bool) -> Array:
    """The intersection over union of every box of `first` with every box of `second`."""
    both = (planes(boxes.reshape(-1, 4)) for boxes in (first, second))
    ratios = overlaps(*(with_areas(corners_of(boxes) if centred else boxes) for boxes in both))
    return np.asarray(np.fmax(ratios, 0)).reshape((*first.shape[:-1], *second.shape[:-1]))


def _decoded_type(deltas: TensorType, anchors: TensorType, **_: object) -> TensorType:
    expect_rank(3, deltas)
    expect_shape("data", deltas, (*deltas.shape[:2], 4))
    expect_shape("anchors", anchors, (1, *deltas.shape[1:]))
    return deltas


@operator(_decoded_type)
def decode_boxes(
    deltas: Array, anchors: Array, *, factors: tuple[float, ...], most_growth: float | None, centred: bool
) -> Array:
    """Corners. The deltas are multiplied by `factors`, and then `most_growth` caps the last two."""
    deltas, anchors = planes(deltas), planes(anchors)
    deltas = deltas * np.array(factors, deltas.dtype).reshape(4, 1, 1)
    if most_growth is not None:
        np.minimum(deltas[2:], most_growth, out=deltas[2:])
    return np.moveaxis(moved(anchors if centred else centred_of(anchors), deltas), 0, -1)
