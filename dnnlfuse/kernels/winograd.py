"""3 x 3 convolutions by Winograd's method, which trades multiplications for larger weights.

A tile of results is a product of polynomials. Both factors are evaluated at a few points, multiplied there,
and interpolated: 36 products give 4 x 4 results, where the direct way takes 144. Smaller tiles save
less, but waste less at the edges and have smaller weights.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dnnlfuse.graph import Array
from dnnlfuse.graph.operators.layers import conv_window
from dnnlfuse.graph.traits import is_int8
from dnnlfuse.kernels.finish import Finish
from dnnlfuse.kernels.images import image_read, window_sizes
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.panels import in_panels
from dnnlfuse.kernels.proposal import NativeProposal
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.native.library import Native
from dnnlfuse.selectors import Chain

# For each side of a tile, its points besides infinity. winograd.c has the same.
_POINTS = {4: (0, 0.625, -0.625, 1.5, -1.5), 3: (0, 1, -1, 2), 2: (0, 1, -1)}
# A job's transformed inputs should stay in the second-level cache.
_BLOCK_BYTES = 256 << 10
_MOST_TILES = 48
# Costs, counted in vector multiplications.
_TRANSFORM_COST = 7
_FETCH_COST = 0.3
_MEMORY_COST = 6  # For each vector of weights, so that a slight gain does not buy many megabytes.
_LEAST_DIRECT_COST = 100_000
_CACHE_LINE = 16  # Floats. Added to each plane, so that planes fall into different sets of the cache.


def winograd(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node, native, threads = chain.head, space.target.native, space.target.threads
    x, weight = node.operands[:2]
    if not native or is_int8(node) or weight.shape[1:] != (x.shape[1], 3, 3):
        return
    window = conv_window(x.shape, weight.shape, **node.attrs)
    direct_cost = (node.output.type.size / weight.shape[0] + _MEMORY_COST) * weight.type.size / native.lanes
    if {*window.strides, *window.dilations} != {1} or direct_cost < _LEAST_DIRECT_COST:
        return
    options = [_Tiling(native, threads, tile, x.shape[1], node.output.shape) for tile in _POINTS]
    tiling = min(options, key=lambda option: option.cost)
    if tiling.cost > 0.9 * direct_cost or not (finish := Finish.of(chain)):
        return
    source, result, tile = image_read(space, x), space.assemblies.layout_for(chain.output), tiling.tile
    yield NativeProposal(
        "winograd",
        (*window_sizes(source.layout, result, window), tile, *tiling.jobs, *tiling.planes),
        (
            source,
            in_panels(weight, space.target, tiling.padded_channels, _evaluation(tile)),
            *finish.reads(Layout.channels_last(result.type), native.panel),
        ),
        result,
        scratch=4 * threads * tiling.points * sum(tiling.planes),
        post_ops=finish.names,
        detail=f"{tile} x {tile} tiles",
        may_overwrite=finish.addend_before,
    )


@dataclass(frozen=True)
class _Tiling:
    native: Native
    threads: int
    tile: int
    channels: int
    result: tuple[int, ...]

    @property
    def points(self) -> int:
        return (self.tile + 2) ** 2

    @property
    def tiles(self) -> int:
        return self.result[0] * math.prod(math.ceil(side / self.tile) for side in self.result[2:])

    @property
    def padded_channels(self) -> int:
        return self.channels + -self.channels % self.native.lanes

    @property
    def panels(self) -> int:
        return math.ceil(self.result[1] / self.native.panel)

    @functools.cached_property
    def jobs(self) -> tuple[int, int]:
        """Into how many blocks the tiles are divided, and into how many ranges the panels."""
        fitting = _BLOCK_BYTES // (4 * self.points * self.padded_channels)
        most = min(max(fitting, 30), _MOST_TILES)
        blocks = math.ceil(self.tiles / most)
        if blocks >= self.threads:
            return min(blocks + -blocks % self.threads, self.tiles), 1
        return blocks, min(self.threads // math.gcd(blocks, self.threads), self.panels)

    @property
    def planes(self) -> tuple[int, int]:
        tiles = math.ceil(self.tiles / self.jobs[0])
        return tiles * self.padded_channels | _CACHE_LINE, tiles * self.native.panel | _CACHE_LINE

    @property
    def cost(self) -> float:
        """The weights arrive from memory while the products are computed, so the slower of the two counts."""
        vectors_out = 2 * self.panels
        weights = self.points * self.padded_channels * vectors_out
        transforms = self.points * (self.padded_channels / self.native.lanes + vectors_out) * _TRANSFORM_COST
        each_weight = max(self.tiles, _FETCH_COST * 4 * self.native.lanes) + _MEMORY_COST
        return weights * each_weight + transforms * self.tiles


@functools.cache
def _evaluation(tile: int) -> Array:
    """(points of a tile, taps)."""
    points = _POINTS[tile]
    # Each point's row is divided by what interpolation would divide by, which spares the kernel that.
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    return np.kron(*[np.array([*rows, [0, 0, 1]])] * 2).astype(np.float32)
