"""The anchors, the box arithmetic and the last steps of MXNet's detectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.operators.suppression import best_first, picked, survivors
from dnnlfuse.formats.onnx.export.traced import Traced, counting, traced
from dnnlfuse.formats.onnx.export.writer import Writer, writes, writes_if_needed
from dnnlfuse.graph import Value
from dnnlfuse.graph.operators.boxes import centred_of, corners_of, moved

_OUTWARDS = np.reshape([-0.5, -0.5, 0.5, 0.5], (4, 1, 1))  # From the centres of pixels to their edges.


def _planes(out: Writer, boxes: Value) -> Any:
    """As in `graph.operators.boxes`, whose formulas then serve here too."""
    return Traced(out, out("move_axes", out("widen", boxes), sources=(-1,), targets=(0,)))


def pixel_grid(out: Writer, height: int, width: int, dtype: Any) -> Any:
    """(2, height, width), with x before y."""
    sides = counting(out, width, dtype), counting(out, height, dtype)[:, None]
    return np.stack([side.through("expand", shape=(height, width)) for side in sides])


@writes("decode_boxes")
def decode_boxes(
    out: Writer,
    deltas: Value,
    anchors: Value,
    *,
    factors: tuple[float, ...],
    most_growth: float | None,
    centred: bool,
) -> Value:
    shifts, origins = _planes(out, deltas) * np.reshape(factors, (4, 1, 1)), _planes(out, anchors)
    if most_growth is not None:
        shifts = np.minimum(shifts, np.reshape([math.inf, math.inf, most_growth, most_growth], (4, 1, 1)))
    corners: Any = moved(origins if centred else centred_of(origins), shifts)
    return out.cast(corners.transpose(1, 2, 0).value, deltas.dtype)


@writes("box_overlaps")
def box_overlaps(out: Writer, first: Value, second: Value, *, centred: bool) -> Value:
    def area(low: Any, high: Any) -> Any:
        sides = np.maximum(high - low, 0)
        return sides[0] * sides[1]

    rows, columns = _planes(out, first).reshape(4, -1, 1), _planes(out, second).reshape(4, 1, -1)
    if centred:
        rows, columns = corners_of(rows), corners_of(columns)
    shared = area(np.maximum(rows[:2], columns[:2]), np.minimum(rows[2:], columns[2:]))
    union = area(rows[:2], rows[2:]) + area(columns[:2], columns[2:]) - shared
    ratios: Any = np.where(shared > 0, shared / union, 0)
    return out.cast(ratios.reshape(*first.shape[:-1], *second.shape[:-1]).value, first.dtype)


@writes_if_needed("prior_boxes")
def prior_boxes(
    out: Writer,
    x: Value,
    *,
    extents: tuple[tuple[float, float], ...],
    widths_by_height: bool,
    steps: tuple[float, float] | None,
    offsets: tuple[float, float],
    clip: bool,
) -> Value:
    height, width = x.shape[2:]
    sides: Any = np.stack(traced(out, *(out.number(side, np.float64) for side in (width, height))))
    pixels = pixel_grid(out, height, width, np.float64).transpose(1, 2, 0).reshape(height * width, 1, 2)
    centres = (pixels + offsets) * (steps or 1 / sides)
    halves = Traced(out, out.constant(extents, np.float64)) / 2
    halves = halves * (sides[1] / sides) if widths_by_height else halves
    corners: Any = np.concatenate([centres - halves, centres + halves], axis=-1)
    corners = np.clip(corners, 0, 1) if clip else corners
    return out.cast(corners.reshape(1, height * width * len(extents), 4).value, x.dtype)


@writes("detect_boxes")
def detect_boxes(
    out: Writer,
    scores: Value,
    deltas: Value,
    anchors: Value,
    *,
    factors: tuple[float, ...],
    clip: bool,
    least_score: float,
    candidates: int | None,
    threshold: float | None,
    across_classes: bool,
) -> Value:
    batch, _, count = scores.shape
    by_class = Traced(out, out("widen", scores))[:, 1:]
    best = by_class.through("reduce", function="max", axes=(1,))
    classes = by_class.through("arg_reduce", function="max", axis=1).astype(best.value.dtype)
    valid = (best >= least_score) & (best > -1)
    shifts = out("reshape", out("widen", deltas), shape=(batch, count, 4))
    boxes = Traced(
        out, out("decode_boxes", shifts, anchors, factors=factors, most_growth=None, centred=False)
    )
    rows = np.concatenate([best[:, :, None], np.clip(boxes, 0, 1) if clip else boxes], axis=2)
    # MXNet moves the valid rows to the front, and then writes the sorted candidates over the first of them.
    order, is_candidate = (
        best_first(valid),
        counting(out, count) < (count if candidates is None else candidates),
    )
    if threshold is not None:
        order = np.where(is_candidate, best_first(np.where(valid, best, -math.inf)), order)  # type: ignore[arg-type]
    table, classes, valid = (picked(part, order) for part in (rows, classes, valid))  # type: ignore[arg-type]
    kept = valid
    if threshold is not None:
        corners = table[:, :, 1:].transpose(2, 0, 1)
        kept = survivors(corners, valid & is_candidate, threshold, None if across_classes else classes)
    labels: Any = np.where(kept, classes, -1)
    result: Any = np.concatenate([labels[:, :, None], np.where(valid[:, :, None], table, -1)], axis=2)
    return out.cast(result.value, scores.dtype)


@writes_if_needed("anchor_grid")
def anchor_grid(out: Writer, x: Value, *, stride: int, **shapes: tuple[float, ...]) -> Value:
    of_one_pixel = Traced(
        out, out("anchor_grid", out.constant(np.zeros((1, 1, 1, 1))), stride=stride, **shapes)
    )
    shifts = pixel_grid(out, x.shape[2], x.shape[3], np.float32)[:, :, :, None] * stride
    return out.value((of_one_pixel + np.concatenate([shifts, shifts])).value)


@writes("propose_regions")
def propose_regions(
    out: Writer,
    scores: Value,
    deltas: Value,
    images: Value,
    anchors: Value,
    *,
    stride: int,
    shift_corners: bool,
    least_side: float,
    candidates: int | None,
    threshold: float,
    count: int,
) -> list[Value]:
    batch, (rows, columns, kinds) = scores.shape[0], anchors.shape[1:]
    total = rows * columns * kinds
    chances, shifts, info, grid = traced(out, scores, deltas, images, anchors, dtype=np.float32)
    height, width, least = info[:, :1], info[:, 1:2], info[:, 2:] * least_side
    grid = grid.reshape(4, 1, total)
    shifts = shifts.reshape(batch, kinds, 4, rows * columns).transpose(2, 0, 3, 1).reshape(4, batch, total)
    corners: Any = grid + shifts if shift_corners else moved(centred_of(grid + _OUTWARDS), shifts) - _OUTWARDS
    corners = np.maximum(np.minimum(corners, np.stack([width, height] * 2) - 1), 0)

    x, y = (pixel_grid(out, rows, columns, np.float32)[axis].reshape(rows * columns) for axis in (0, 1))
    is_beyond = (y >= np.floor(height / stride)) | (x >= np.floor(width / stride))
    foreground = chances[:, kinds:].reshape(batch, kinds, rows * columns).transpose(0, 2, 1)
    merits: Any = np.where(is_beyond[:, :, None], -1, foreground)
    is_short = corners[2:] - corners[:2] + 1 < least
    too_small = is_short[0] | is_short[1]
    merits = np.where(too_small, -1, merits.reshape(batch, total))
    corners = corners + too_small.astype(np.float32) * _OUTWARDS * least

    order = best_first(merits, candidates)
    boxes, merits = picked(corners.transpose(1, 2, 0), order), picked(merits, order)
    kept = survivors(boxes.transpose(2, 0, 1) + _OUTWARDS, order >= 0, threshold, limit=count)
    found = kept.astype(np.int64).through("reduce", function="sum", axes=(1,), keep=True)
    places = picked(best_first(kept), found.apply("Mod", counting(out, count), found))
    image = counting(out, batch, np.float32)[:, None, None].through("expand", shape=(batch, count, 1))
    regions: Any = np.concatenate([image, picked(boxes, places)], axis=2)
    results = regions.reshape(batch * count, 5), picked(merits, places).reshape(batch * count, 1)
    return [out.cast(result.value, scores.dtype) for result in results]
