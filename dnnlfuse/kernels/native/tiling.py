"""Dividing the work of Winograd's method into jobs, and what that costs: see winograd.h."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.sizes import derived, divided_up, example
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
    """Its sizes may vary. A cost is that of their examples."""

    @property
    def lanes(self) -> int:
        """A panel is two vectors wide."""
        return int(self.kernel.tile.panel // 2)

    @property
    def points(self) -> int:
        return (self.tile + 2) ** 2

    @property
    def tiles(self) -> int:
        return self.result[0] * math.prod(divided_up(side, self.tile) for side in self.result[2:])

    @property
    def padded_channels(self) -> int:
        return self.channels + -self.channels % self.lanes

    @property
    def panels(self) -> int:
        return math.ceil(self.result[1] / (2 * self.lanes))

    @functools.cached_property
    def jobs(self) -> tuple[int, ...]:
        """Into how many blocks the tiles are divided, and into how many ranges the panels."""
        fitting = self.target.cache_bytes // (4 * self.points * self.padded_channels)
        return derived(
            _divide, self.tiles, min(max(fitting, 30), _MOST_TILES), self.panels, self.target.threads
        )

    @property
    def planes(self) -> tuple[int, ...]:
        return derived(
            _planes, divided_up(self.tiles, self.jobs[0]), self.padded_channels, self.kernel.tile.span
        )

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
        tiles = example(self.tiles)
        return weights * (max(tiles, _FETCH_COST * 4 * self.lanes) + _MEMORY_COST) + transforms * tiles


def _divide(tiles: int, most: int, panels: int, threads: int) -> tuple[int, int]:
    if (blocks := divided_up(tiles, most)) >= threads:
        return min(blocks + -blocks % threads, tiles), 1
    return blocks, min(threads // math.gcd(blocks, threads), panels)


def _planes(tiles: int, *widths: int) -> tuple[int, ...]:
    return tuple(tiles * width | _CACHE_LINE for width in widths)


def direct_cost(tiling: Tiling) -> float:
    """Of the plain sum for the same layer, in the units of `Tiling.cost`."""
    batch, filters, *size = example(tiling.result)
    return (batch * math.prod(size) + _MEMORY_COST) * filters * tiling.channels * 9 / tiling.lanes
