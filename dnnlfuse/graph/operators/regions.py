"""Pooling regions of interest to a fixed size.

The operators take and give channels last, as convolutions do: a region is then a few long rows. A region is
a row of (image, left, top, right, bottom). One whose image is negative is a filler, and gives zeros.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape, operator, widened
from dnnlfuse.graph.values import Array, Shape, TensorType, Value

_MOST_BINS = _MOST_SAMPLES = 1024


@composite
def pool_regions(build: Builder, x: Value, regions: Value, *, pooling: str, **attrs: Any) -> Value:
    """`pooling` is `roi_align`, `roi_align_max` or `roi_max_pool`, here with channels first."""
    expect_rank(4, x)
    pooled = build(pooling, build("transpose", x, axes=(0, 2, 3, 1)), regions, **attrs)
    return build("transpose", pooled, axes=(0, 3, 1, 2))


@composite
def regions_in(build: Builder, x: Value, images: Value, corners: Value) -> Value:
    """Regions, none of them a filler, from their corners and the images of `x` that they lie in."""
    images = build("cast_like", build("in_range", images, role="batch index", limit=x.shape[0]), corners)
    return build("concat", build("expand_dims", images, axes=(1,)), corners, axis=1)


def _pooled_type(
    x: TensorType,
    regions: TensorType,
    *,
    size: Shape,
    samples: int | None = None,
    channels_per_bin: bool = False,
    **_: Any,
) -> TensorType:
    expect_shape("rois", regions, (*regions.shape[:1], 5))
    if len(size) != 2 or not all(1 <= bins <= _MOST_BINS for bins in size):
        raise ValueError(f"its pooled size {tuple(size)} is not two numbers from 1 to {_MOST_BINS}")
    if samples is not None and not 1 <= samples <= _MOST_SAMPLES:
        raise ValueError(f"expected 1 to {_MOST_SAMPLES} samples along a bin, got {samples}")
    channels, spare = divmod(x.shape[3], math.prod(size) if channels_per_bin else 1)
    if spare:
        raise ValueError(f"its {x.shape[3]} channels do not divide among {math.prod(size)} bins")
    return x.with_shape([regions.shape[0], *size, channels])


def _real_regions(regions: Array, images: int) -> list[tuple[int, int]]:
    """The index and the image of each region that is no filler."""
    if (regions[:, 0] >= images).any():
        raise ValueError(f"a region lies in image {regions[:, 0].max():g}, but the batch has {images}")
    return [(index, int(image)) for index, image in enumerate(regions[:, 0].tolist()) if image > -1]


def _bin_bounds(first: Array, last: Array, bins: int, pixels: int) -> list[list[list[int]]]:
    """Along one axis, for each region and bin, the start and the end of the pixels that it touches."""
    lengths = np.maximum(last - first + 1, 1).astype(np.float32)
    edges = np.arange(bins + 1, dtype=np.float32) * (lengths / bins)[:, None]
    bounds = np.stack([np.floor(edges[:, :-1]), np.ceil(edges[:, 1:])], axis=-1) + first[:, None, None]
    return list(np.nan_to_num(bounds).clip(0, pixels).astype(int).tolist())


@operator(_pooled_type)
def roi_max_pool(x: Array, regions: Array, *, size: Shape, scale: float) -> Array:
    """Corners are rounded to pixels, which belong to the region. A bin outside the image gives 0."""
    scaled = (widened(regions[:, 1:]) * scale).T.astype(np.float64)
    left, top, right, bottom = np.trunc(scaled + np.copysign(0.5, scaled))
    rows, columns = (
        _bin_bounds(top, bottom, size[0], x.shape[1]),
        _bin_bounds(left, right, size[1], x.shape[2]),
    )
    result = np.zeros((len(regions), *size, x.shape[3]), x.dtype)
    for index, image in _real_regions(regions, len(x)):
        first, last = columns[index][0][0], columns[index][-1][1]
        strips = np.zeros((size[0], last - first, x.shape[3]), x.dtype)
        for row, (start, end) in enumerate(rows[index]):
            if start < end:
                np.maximum.reduce(x[image, start:end, first:last], axis=0, out=strips[row])
        for column, (start, end) in enumerate(columns[index]):
            if start < end:
                np.maximum.reduce(
                    strips[:, start - first : end - first], axis=1, out=result[index, :, column]
                )
    return result


def _samples(
    starts: Array, lengths: Array, bins: int, samples: int | None, pixels: int
) -> tuple[Array, Array, Array]:
    """Along one axis, as (regions, bins, samples): their positions, which are seen, and how many a bin has.

    Samples are evenly spread, by default at most a pixel apart. Those far outside the image count as 0.
    """
    widths = (lengths / bins)[:, None, None]
    origins = starts[:, None, None] + np.arange(bins, dtype=widths.dtype)[:, None] * widths
    counts = np.ceil(widths) if samples is None else np.full_like(widths, samples)
    # However large a region is, only so many of a bin's default samples can lie in the image.
    taken = samples or int(np.nan_to_num(counts).clip(0, 2 * pixels + 6).max(initial=0))
    skipped = 0 if samples else np.maximum(np.floor((-1 - origins) * counts / widths) - 1, 0)
    numbers = skipped + np.arange(taken, dtype=widths.dtype)
    positions = origins + (numbers + 0.5) * widths / counts
    return positions, (numbers < counts) & (positions >= -1) & (positions <= pixels), counts


def sampling_weights(starts: Array, lengths: Array, bins: int, samples: int | None, pixels: int) -> Array:
    """Along one axis, each pixel's share in the mean of a bin's samples, as (regions, bins, pixels)."""
    positions, seen, counts = _samples(starts, lengths, bins, samples, pixels)
    region, bin_, _ = np.nonzero(seen)
    positions, shares = positions[seen].clip(0, pixels - 1), 1 / counts[region, 0, 0]
    low, lines = positions.astype(np.intp), (region * bins + bin_) * pixels
    above = (positions - low) * shares
    cells = np.concatenate([lines + low, lines + np.minimum(low + 1, pixels - 1)])
    weights = np.bincount(cells, np.concatenate([shares - above, above]), len(starts) * bins * pixels)
    return weights.reshape(len(starts), bins, pixels)


def _spans(weights: Array) -> list[slice]:
    """For each region, the pixels that have any weight; the first pixel if none has."""
    used = np.asarray(weights.any(axis=1))
    ends = np.where(used.any(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1), 1)
    return list(map(slice, used.argmax(axis=1).tolist(), ends.tolist()))


def _extents(regions: Array, scale: float, half_pixel: bool) -> tuple[Array, ...]:
    """In pixels: the lefts, the tops, the widths and the heights."""
    corners = (widened(regions[:, 1:]) * scale - 0.5 * half_pixel).T
    lengths = corners[2:] - corners[:2]
    return *corners[:2], *(lengths if half_pixel else np.maximum(lengths, 1))


@operator(_pooled_type)
def roi_align(
    x: Array,
    regions: Array,
    *,
    size: Shape,
    scale: float,
    samples: int | None,
    half_pixel: bool,
    channels_per_bin: bool = False,
) -> Array:
    """The mean of bilinear samples in each bin. It is separable, so a region takes two matrix products.

    With `half_pixel`, whole coordinates are the edges of pixels; without, a region is at least a pixel wide.
    """
    x, (left, top, widths, heights) = np.ascontiguousarray(widened(x)), _extents(regions, scale, half_pixel)
    down = sampling_weights(top, heights, size[0], samples, x.shape[1]).astype(x.dtype)
    across = sampling_weights(left, widths, size[1], samples, x.shape[2]).astype(x.dtype)
    row_spans, column_spans = _spans(down), _spans(across)

    channels = x.shape[3] // (math.prod(size) if channels_per_bin else 1)
    result = np.zeros((len(regions), *size, channels), x.dtype)
    for index, image in _real_regions(regions, len(x)):
        rows, columns = row_spans[index], column_spans[index]
        crop, vertical, horizontal = x[image, rows, columns], down[index, :, rows], across[index, :, columns]
        if channels_per_bin:
            crop = crop.reshape(*crop.shape[:2], channels, *size)
            result[index] = np.einsum("hwcij,hwij->ijc", crop, np.einsum("ih,jw->hwij", vertical, horizontal))
        else:
            strips = vertical @ crop.reshape(len(crop), -1)
            np.matmul(horizontal, strips.reshape(size[0], -1, channels), out=result[index])
    return result


def _largest_terms(x: Array, start: Array, length: Array, bins: int, samples: int | None) -> Array:
    """Along the first axis, for each bin of one region, the largest product of a pixel and its weight."""
    [positions], [seen], [[count]] = _samples(start, length, bins, samples, len(x))
    positions = np.where(seen, positions, 0).clip(0, len(x) - 1)
    low = positions.astype(np.intp)
    above = (positions - low).astype(x.dtype)[..., None, None]
    terms = np.maximum(x[low] * (1 - above), x[np.minimum(low + 1, len(x) - 1)] * above)
    largest = terms.max(axis=1, where=seen[..., None, None], initial=-np.inf)
    is_all_seen = seen.sum(axis=1) >= np.maximum(count, 1)
    return np.asarray(np.where(is_all_seen[:, None, None], largest, np.maximum(largest, 0)))


@operator(_pooled_type)
def roi_align_max(
    x: Array, regions: Array, *, size: Shape, scale: float, samples: int | None, half_pixel: bool
) -> Array:
    """As ONNX has it: not a bin's largest sample, but the largest of the weighted pixels in its samples."""
    x, extents = widened(x), np.stack(_extents(regions, scale, half_pixel), axis=1)[..., None]
    result = np.zeros((len(regions), *size, x.shape[3]), x.dtype)
    for index, image in _real_regions(regions, len(x)):
        left, top, width, height = extents[index]
        strips = _largest_terms(x[image], top, height, size[0], samples).swapaxes(0, 1)
        result[index] = _largest_terms(strips, left, width, size[1], samples).swapaxes(0, 1)
    return result
