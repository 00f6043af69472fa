"""Pooling regions of interest, and reading an image at computed points."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.operators.detection import pixel_grid
from dnnlfuse.formats.onnx.export.traced import Traced, traced
from dnnlfuse.formats.onnx.export.writer import Writer, writes, writes_if_needed
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.operators.layers import deconv_window
from dnnlfuse.graph.operators.warping import conv_of_columns, deformed_columns

_METHODS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
_BEYOND = {"zeros": "zeros", "edge": "border", "reflect": "reflection", "symmetric": "reflection"}


def _pooled(out: Writer, x: Value, regions: Value, pool: Callable[[Value, Any, Any], Value]) -> Value:
    """`pool` takes the channels first, and each region's image and corners. ONNX knows no fillers."""
    image, rows = traced(out, out("transpose", x, axes=(0, 3, 1, 2)), regions, dtype=np.float32)
    pooled = Traced(out, pool(image.value, np.maximum(rows[:, 0], 0), rows[:, 1:]))
    result: Any = np.where(rows[:, 0, None, None, None] > -1, pooled, 0)
    return out.cast(result.transpose(0, 2, 3, 1).value, x.dtype)


@writes("roi_max_pool")
def roi_max_pool(out: Writer, x: Value, regions: Value, *, size: Shape, scale: float) -> Value:
    def pool(image: Value, owners: Any, corners: Any) -> Value:
        rows: Any = np.concatenate([owners[:, None], corners], axis=1)
        return out.value(
            out.emit("MaxRoiPool", image, rows.value, pooled_shape=size, spatial_scale=float(scale))
        )

    return _pooled(out, x, regions, pool)


@writes("roi_align")
def roi_align(
    out: Writer,
    x: Value,
    regions: Value,
    *,
    size: Shape,
    scale: float,
    samples: int | None,
    half_pixel: bool,
    channels_per_bin: bool = False,
    mode: str | None = None,
) -> Value:
    def pool(image: Value, owners: Any, corners: Any) -> Value:
        pooled = out.emit(
            "RoiAlign",
            image,
            corners.value,
            owners.astype(np.int64).value,
            coordinate_transformation_mode="half_pixel" if half_pixel else "output_half_pixel",
            mode=mode,
            output_height=size[0],
            output_width=size[1],
            sampling_ratio=samples or 0,
            spatial_scale=float(scale),
        )
        if not channels_per_bin:
            return out.value(pooled)
        bins = math.prod(size)
        count, channels = regions.shape[0], image.shape[1] // bins
        own = Traced(out, pooled).reshape(count, channels, bins * bins)[:, :, :: bins + 1]
        return out.value(own.reshape(count, channels, *size).value)

    return _pooled(out, x, regions, pool)


@writes("roi_align_max")
def roi_align_max(out: Writer, x: Value, regions: Value, **settings: Any) -> Value:
    return roi_align(out, x, regions, mode="max", **settings)


@writes("sample_grid")
def sample_grid(
    out: Writer, x: Value, grid: Value, *, centres: bool = True, method: str = "linear", beyond: str = "zeros"
) -> Value:
    if x.rank != 4:
        out.require_opset(20)
    points = out("move_axes", grid, sources=(1,), targets=(-1,))
    result = out.emit(
        "GridSample",
        *(out.cast(part, np.float32) for part in (x, points)),
        align_corners=int(centres),
        mode=_METHODS[method],
        padding_mode=_BEYOND[beyond],
    )
    return out.cast(out.value(result, (*x.shape[:2], *grid.shape[2:])), x.dtype)


def _sides(out: Writer, x: Value) -> Any:
    """An image's, from the last to the first, as a column."""
    return Traced(out, out("stack", *(out.number(side, np.float32) for side in x.shape[:1:-1]), axis=0))[
        :, None
    ]


@writes("sample_points")
def sample_points(
    out: Writer, x: Value, points: Value, *, hard_edges: bool = False, **sampling: str
) -> Value:
    spatial, count = x.rank - 2, math.prod(points.shape[2:])
    places: Any = Traced(out, points).astype(np.float32).reshape(x.shape[0], spatial, count)
    sides, centres = _sides(out, x), sampling.get("beyond") == "reflect"
    if hard_edges:
        places = np.where((places >= 0) & (places < sides), np.minimum(places, sides - 1), -2)
    grid = 2 * places / np.maximum(sides - 1, 1) - 1 if centres else (2 * places + 1) / sides - 1
    grid = grid.reshape(x.shape[0], spatial, *[1] * (spatial - 1), count)
    seen = out("sample_grid", x, grid.value, centres=centres, **sampling)
    return out("reshape", seen, shape=(*x.shape[:2], *points.shape[2:]))


@writes_if_needed("affine_grid")
def affine_grid(out: Writer, matrices: Value, *, size: Shape) -> Value:
    return out.spelled_out("affine_grid", out.value(matrices, (None, 6)), size=size)[0]


@writes_if_needed("flow_grid")
def flow_grid(out: Writer, flow: Value) -> Value:
    points = Traced(out, flow).astype(np.float32) + pixel_grid(out, flow.shape[2], flow.shape[3], np.float32)
    return out.cast((points / ((_sides(out, flow)[:, None] - 1) / 2) - 1).value, flow.dtype)


@writes_if_needed("deformable_conv")
def deformable_conv(
    out: Writer,
    x: Value,
    offsets: Value,
    mask: Value | None,
    weight: Value,
    bias: Value | None,
    *,
    groups: int,
    offset_groups: int,
    hard_edges: bool,
    **sliding: Any,
) -> Value:
    """As the composite, without its checks of sizes. The offsets have the result's sides."""
    if x.rank == 3:
        raise NotImplementedError("ONNX Runtime cannot sample along a single axis")
    window = deconv_window(offsets.shape, tuple(map(int, weight.shape)), **sliding)
    columns = deformed_columns(out, x, offsets, mask, window, offset_groups, hard_edges)
    return conv_of_columns(out, columns, weight, bias, groups)
