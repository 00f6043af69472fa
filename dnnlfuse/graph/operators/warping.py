"""Reading an image at computed points. Points and grids are (batch, axes, ...), with x before y."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from dnnlfuse.capacity import require_memory
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.layers import conv_window
from dnnlfuse.graph.operators.resampling import cubic_weights
from dnnlfuse.graph.operators.resizing import output_indices
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape, operator, widened
from dnnlfuse.graph.values import Array, Shape, TensorType, Value
from dnnlfuse.graph.window import Window

# The pixels that a point reads, counted from the one before it, and a pixel's weight by its distance.
_METHODS: dict[str, tuple[range, Callable[[Array], Array]]] = {
    "nearest": (range(1), np.ones_like),
    "linear": (range(2), lambda away: 1 - away),
    "cubic": (range(-1, 3), cubic_weights),
}


def _sample_type(x: TensorType, points: TensorType, **_: Any) -> TensorType:
    if x.rank < 3 or not all(x.shape[2:]):
        raise ValueError("expected data of (batch, channels, ...) with at least one pixel")
    expect_shape("grid", points, (x.shape[0], x.rank - 2, *points.shape[2:]))
    return x.with_shape([*x.shape[:2], *points.shape[2:]])


def _neighbours(
    positions: Array, size: int, hard_edges: bool, method: str, beyond: str
) -> list[tuple[Array, Array]]:
    """The index and the weight of each pixel that is read along one axis."""
    if hard_edges:
        positions = np.where((positions >= 0) & (positions < size), np.minimum(positions, size - 1), -2)
    offsets, weigh = _METHODS[method]
    low = np.rint(positions) if method == "nearest" else np.floor(positions)
    found = []
    for offset in offsets:
        index, weight = low + offset, weigh(np.abs(positions - low - offset))
        if beyond == "zeros":
            weight = weight * ((index >= 0) & (index < size))
        elif beyond != "edge":
            repeated = {"reflect": 0, "symmetric": 1}[beyond]
            period = max(2 * (size - 1 + repeated), 1)
            index = np.minimum(index % period, period - repeated - index % period)
        found.append((np.fmin(np.fmax(index, 0), size - 1).astype(np.intp), weight))
    return found


@operator(_sample_type)
def sample_points(
    x: Array, points: Array, *, hard_edges: bool = False, method: str = "linear", beyond: str = "zeros"
) -> Array:
    """At positions in pixels. `beyond` the image lie zeros, or what the mode of `pad` of that name adds.

    Without `hard_edges`, the image fades to zero over one pixel.
    """
    batch, channels, *sizes = x.shape
    pixels = np.moveaxis(widened(x), 1, -1).reshape(batch * math.prod(sizes), channels)
    images = np.arange(batch).reshape(-1, *[1] * (points.ndim - 2))
    along = (
        _neighbours(widened(points[:, -1 - axis]), size, hard_edges, method, beyond)
        for axis, size in enumerate(sizes)
    )
    total = np.zeros((batch, *points.shape[2:], channels), pixels.dtype)
    for corner in product(*along):
        indices, weights = zip(*corner, strict=True)
        flat = np.ravel_multi_index((images, *indices), (batch, *sizes))
        total += pixels.take(flat, 0) * reduce(np.multiply, weights)[..., None]
    return np.moveaxis(total, -1, 1)


def _half_extent(build: Builder, image: Shape, like: Value, centres: bool = True) -> Value:
    sizes = np.array(image[:1:-1]).reshape(-1, *[1] * (len(image) - 2))
    return build.constant((sizes - centres) / 2, like.dtype)


@composite
def sample_grid(build: Builder, x: Value, grid: Value, *, centres: bool = True, **sampling: str) -> Value:
    """In a grid, -1 and 1 are the `centres` of the first and the last pixel, or else their outer edges."""
    expect_rank(x.rank, grid)
    _sample_type(x.type, grid.type)
    grid = grid if grid.dtype == np.float64 else build("cast", grid, dtype="float32")
    extent = _half_extent(build, x.shape, grid, centres)
    points = build("mul", build("add_scalar", grid, scalar=1), extent)
    return build(
        "sample_points", x, points if centres else build("sub_scalar", points, scalar=0.5), **sampling
    )


@composite
def affine_grid(build: Builder, matrices: Value, *, size: Shape) -> Value:
    """Each row of `matrices` holds a 2 x 3 matrix, which is applied to the regular grid."""
    expect_shape("transform", matrices.type, (*matrices.shape[:1], 6))
    if len(size) != 2 or min(size) < 2:
        raise ValueError(f"its target shape {tuple(size)} is not a height and a width of at least 2")
    height, width = size
    require_memory(3 * height * width * 8, f"a grid of {height} by {width}")
    xs, ys = np.meshgrid(*(output_indices(side) * (2 / (side - 1)) - 1 for side in (width, height)))
    regular = build.constant(np.stack([xs, ys, np.ones_like(xs)]).reshape(3, -1), matrices.dtype)
    moved = build("matmul", build("reshape", matrices, shape=(2 * matrices.shape[0], 3)), regular)
    return build("reshape", moved, shape=(matrices.shape[0], 2, height, width))


@composite
def flow_grid(build: Builder, flow: Value) -> Value:
    """`flow` tells by how many pixels each point moves."""
    expect_rank(4, flow)
    expect_shape("flow", flow.type, (flow.shape[0], 2, *flow.shape[2:]))
    points = build("add", flow, build.constant(np.indices(flow.shape[2:])[::-1], flow.dtype))
    return build("sub_scalar", build("div", points, _half_extent(build, flow.shape, flow)), scalar=1)


def _regular_points(build: Builder, window: Window) -> Value:
    """Where a plain convolution reads, as (taps, axes, *output). The output's sizes may be symbols."""
    rank = len(window.output)
    within = np.indices(window.kernel).reshape(rank, -1).T * window.dilations - window.before
    points = build.constant(within.reshape(*within.shape, *[1] * rank), np.float32)
    for axis, (count, stride) in enumerate(zip(window.output, window.strides, strict=True)):
        starts = build("arange", count=count, dtype="float32", step=stride)
        starts = build("reshape", starts, shape=(count, *[1] * (rank - 1 - axis)))
        on_its_axis = build.constant(np.eye(rank)[axis].reshape(rank, *[1] * rank), np.float32)
        points = build("add", points, build("mul", starts, on_its_axis))
    return points


@composite
def deformable_conv(
    build: Builder,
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
    """For each offset group and kernel position, `offsets` has one for each axis, and `mask` has a factor."""
    expect_rank(weight.rank, x)
    window = conv_window(x.shape, weight.shape, **sliding)
    if offset_groups < 1 or x.shape[1] % offset_groups:
        raise ValueError(f"{x.shape[1]} channels do not divide into {offset_groups} offset groups")
    moved = offset_groups * math.prod(window.kernel)
    expect_shape("offset", offsets.type, (x.shape[0], moved * (x.rank - 2), *window.output))
    expect_shape("mask", mask and mask.type, (x.shape[0], moved, *window.output))
    columns = deformed_columns(build, x, offsets, mask, window, offset_groups, hard_edges)
    return conv_of_columns(build, columns, weight, bias, groups)


def deformed_columns(
    build: Builder,
    x: Value,
    offsets: Value,
    mask: Value | None,
    window: Window,
    groups: int,
    hard_edges: bool,
) -> Value:
    """What the moved taps see, as (batch, channels * taps, *output)."""
    (batch, channels), taps, output = x.shape[:2], math.prod(window.kernel), window.output
    images = batch * groups
    offsets = build("reshape", offsets, shape=(images, taps, len(output), *output))
    regular = build("cast_like", _regular_points(build, window), x)
    points = build("swap_axes", build("add", offsets, regular), axes=(1, 2))
    points = build("slice", points, axes=(1,), bounds=((None, None, -1),))
    grouped = build("reshape", x, shape=(images, channels // groups, *x.shape[2:]))
    seen = build("sample_points", grouped, points, hard_edges=hard_edges)
    if mask:
        seen = build("mul", seen, build("reshape", mask, shape=(images, 1, taps, *output)))
    return build("reshape", seen, shape=(batch, channels * taps, *output))


def conv_of_columns(build: Builder, columns: Value, weight: Value, bias: Value | None, groups: int) -> Value:
    shape = weight.shape[0], math.prod(weight.shape[1:]), *[1] * (weight.rank - 2)
    return build("conv", columns, build("reshape", weight, shape=shape), bias, groups=groups)
