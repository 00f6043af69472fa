"""Choosing the tile for Winograd's method, and dividing the work into jobs: see winograd.h."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

from dnnlfuse.graph import Node
from dnnlfuse.graph.queries import (
    is_int8,
    window_of,
)
from dnnlfuse.kernels.target import Target
from dnnlfuse.native.library import Native

# A job's transformed inputs should stay in the second-level cache.
_BLOCK_BYTES = 256 << 10
_MOST_TILES = 48
# Costs, counted in vector multiplications.
_TRANSFORM_COST = 7
_FETCH_COST = 0.3
_MEMORY_COST = 6  # For each vector of weights, so that a slight gain does not buy many megabytes.
_LEAST_DIRECT_COST = 100_000
_GAIN_NEEDED = 0.9
_GAIN_NEEDED_IN_INT8 = 0.7  # Its direct products are the denser.
_CACHE_LINE = 16  # Floats. Added to each plane, so that planes fall into different sets of the cache.


@dataclass(frozen=True)
class Tiling:
    native: Native
    threads: int
    tile: int
    channels: int
    """In int8, pairs of them."""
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
    def sizes(self) -> tuple[int, ...]:
        return (self.tile, *self.jobs, *self.planes)

    @property
    def scratch(self) -> int:
        return 4 * self.threads * self.points * sum(self.planes)

    @property
    def cost(self) -> float:
        """The weights arrive from memory while the products are computed, so the slower of the two counts."""
        vectors_out = 2 * self.panels
        weights = self.points * self.padded_channels * vectors_out
        transforms = self.points * (self.padded_channels / self.native.lanes + vectors_out) * _TRANSFORM_COST
        each_weight = max(self.tiles, _FETCH_COST * 4 * self.native.lanes) + _MEMORY_COST
        return weights * each_weight + transforms * self.tiles


def best_tiling(layer: Node, target: Target, tiles: Iterable[int]) -> Tiling | None:
    """None if Winograd's method does not apply to this convolution, or would gain too little."""
    (x, weight), window, native = layer.operands[:2], window_of(layer), target.native
    if not native or weight.shape[1:] != (x.shape[1], 3, 3) or {*window.strides, *window.dilations} != {1}:
        return None
    channels, needed = (
        (x.shape[1] // 2, _GAIN_NEEDED_IN_INT8) if is_int8(layer) else (x.shape[1], _GAIN_NEEDED)
    )
    filters = weight.shape[0]
    direct_cost = (layer.output.type.size / filters + _MEMORY_COST) * filters * channels * 9 / native.lanes
    if direct_cost < _LEAST_DIRECT_COST:
        return None
    options = (Tiling(native, target.threads, tile, channels, layer.output.shape) for tile in tiles)
    return min(
        (each for each in options if each.cost <= needed * direct_cost),
        key=lambda each: each.cost,
        default=None,
    )
