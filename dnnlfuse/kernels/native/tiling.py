"""Dividing the work of Winograd's method into jobs, and what that costs: see winograd.h."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.target import Target

_MOST_TILES = 48
# Costs, counted in vector multiplications.
_TRANSFORM_COST = 7
_FETCH_COST = 0.3
_MEMORY_COST = 6  # For each vector of weights, so that a slight gain does not buy many megabytes.
_CACHE_LINE = 16  # Floats. Added to each plane, so that planes fall into different sets of the cache.


@dataclass(frozen=True)
class Tiling:
    kernel: Microkernel
    target: Target
    tile: int
    channels: int
    """In int8, pairs of them."""
    result: tuple[int, ...]

    @property
    def lanes(self) -> int:
        """A panel is two vectors wide."""
        return int(self.kernel.tile.panel // 2)

    @property
    def points(self) -> int:
        return (self.tile + 2) ** 2

    @property
    def tiles(self) -> int:
        return self.result[0] * math.prod(math.ceil(side / self.tile) for side in self.result[2:])

    @property
    def padded_channels(self) -> int:
        return self.channels + -self.channels % self.lanes

    @property
    def panels(self) -> int:
        return math.ceil(self.result[1] / (2 * self.lanes))

    @functools.cached_property
    def jobs(self) -> tuple[int, int]:
        """Into how many blocks the tiles are divided, and into how many ranges the panels."""
        fitting = self.target.cache_bytes // (4 * self.points * self.padded_channels)
        most = min(max(fitting, 30), _MOST_TILES)
        blocks = math.ceil(self.tiles / most)
        if blocks >= self.target.threads:
            return min(blocks + -blocks % self.target.threads, self.tiles), 1
        return blocks, min(self.target.threads // math.gcd(blocks, self.target.threads), self.panels)

    @property
    def planes(self) -> tuple[int, int]:
        tiles = math.ceil(self.tiles / self.jobs[0])
        return tiles * self.padded_channels | _CACHE_LINE, tiles * self.kernel.tile.panel | _CACHE_LINE

    @property
    def fields(self) -> Fields:
        (blocks, ranges), (inputs, products) = self.jobs, self.planes
        return {
            "tile": self.tile,
            "tile_blocks": blocks,
            "panel_ranges": ranges,
            "input_plane": inputs,
            "product_plane": products,
        }

    @property
    def scratch(self) -> int:
        return 4 * self.target.threads * self.points * sum(self.planes)

    @property
    def cost(self) -> float:
        """The weights arrive from memory while the products are computed, so the slower of the two counts."""
        vectors_out = 2 * self.panels
        weights = self.points * self.padded_channels * vectors_out
        transforms = self.points * (self.padded_channels / self.lanes + vectors_out) * _TRANSFORM_COST
        each_weight = max(self.tiles, _FETCH_COST * 4 * self.lanes) + _MEMORY_COST
        return weights * each_weight + transforms * self.tiles


def direct_cost(tiling: Tiling) -> float:
    """Of the plain sum for the same layer, in the units of `Tiling.cost`."""
    batch, filters, *size = tiling.result
    return (batch * math.prod(size) + _MEMORY_COST) * filters * tiling.channels * 9 / tiling.lanes
