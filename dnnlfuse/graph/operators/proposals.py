"""Faster R-CNN's region proposals. Corners are pixels that belong to the box, so a side is 1 longer."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.boxes import centred_of, moved
from dnnlfuse.graph.operators.suppression import best_first, survivors
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape, operator
from dnnlfuse.graph.values import Array, TensorType, Value

_MOST_PROPOSALS = 2**20
_OUTWARDS = np.array([[-0.5], [-0.5], [0.5], [0.5]], np.float32)  # From the centres of pixels to their edges.


@composite
def anchor_grid(
    build: Builder, x: Value, *, stride: int, scales: tuple[float, ...], ratios: tuple[float, ...]
) -> Value:
    """Corners, as (4, height, width, ratios * scales)."""
    expect_rank(4, x)
    if stride < 1 or not all(number > 0 for number in (*scales, *ratios)):
        raise ValueError("its stride, scales and ratios must be positive")
    aspects = np.array(ratios, np.float32)
    widths = np.floor(np.sqrt(np.floor(np.float32(stride**2) / aspects)) + 0.5)
    sides = np.multiply.outer([widths, np.floor(widths * aspects + 0.5)], scales).reshape(2, 1, 1, -1)
    centres = np.indices(x.shape[2:])[::-1, :, :, None] * stride + (stride - 1) / 2
    return build.constant(np.concatenate([centres - (sides - 1) / 2, centres + (sides - 1) / 2]), np.float32)


def _proposals_type(
    scores: TensorType, deltas: TensorType, images: TensorType, anchors: TensorType, *, count: int, **_: Any
) -> list[TensorType]:
    batch, (height, width, kinds) = scores.shape[0], anchors.shape[1:]
    expect_shape("cls_prob", scores, (batch, 2 * kinds, height, width))
    expect_shape("bbox_pred", deltas, (batch, 4 * kinds, height, width))
    expect_shape("im_info", images, (batch, 3))
    if not 1 <= count <= _MOST_PROPOSALS or not anchors.size:
        raise ValueError(f"expected at least one anchor, and 1 to {_MOST_PROPOSALS} proposals")
    return [scores.with_shape([batch * count, columns]) for columns in (5, 1)]


@operator(_proposals_type)
def propose_regions(
    scores: Array,
    deltas: Array,
    images: Array,
    anchors: Array,
    *,
    stride: int,
    shift_corners: bool,
    least_side: float,
    candidates: int | None,
    threshold: float,
    count: int,
) -> list[Array]:
    """For each image `count` rows of (image, *corners), repeated if too few survive; and their scores.

    `images` has each one's height, width and scale. A box that is too small, or whose anchor lies in the
    padding beyond the image, scores -1.
    """
    regions = np.empty((len(scores), count, 6), np.float32)
    grid, kinds = anchors.reshape(4, -1), anchors.shape[-1]
    for index, (height, width, scale) in enumerate(images):
        shifts = deltas[index].reshape(kinds, 4, -1).transpose(1, 2, 0).reshape(4, -1)
        corners = grid + shifts if shift_corners else moved(centred_of(grid + _OUTWARDS), shifts) - _OUTWARDS
        corners = np.maximum(np.minimum(corners, np.array([[width], [height]] * 2) - 1), 0)

        foreground = scores[index, kinds:].transpose(1, 2, 0).copy()
        foreground[np.arange(foreground.shape[0]) >= height // stride] = -1
        foreground[:, np.arange(foreground.shape[1]) >= width // stride] = -1
        too_small = (corners[2:] - corners[:2] + 1 < least_side * scale).any(axis=0)
        merits = np.where(too_small, -1, foreground.ravel())

        order = best_first(merits, candidates)
        corners = corners.take(order, 1) + too_small[order] * _OUTWARDS * np.float32(least_side * scale)
        kept = np.resize(survivors(corners + _OUTWARDS, threshold, limit=count), count)
        regions[index] = np.column_stack([np.full(count, index), corners[:, kept].T, merits[order[kept]]])
    return np.split(regions.reshape(-1, 6), [5], axis=1)
