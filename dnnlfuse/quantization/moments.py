"""The mean and covariance of what a layer multiplies its weights with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.graph import Array, Node
from dnnlfuse.graph.operators.layers import conv_window

# Covariance is kept within blocks of at most this many inputs, which bounds memory and time.
_BLOCK = 2304
# Positions are sampled to about this many in all. More measure no better.
_ROWS = 8192
# Rows wait until there are this many, since each update rewrites the whole covariance.
_PENDING_ROWS = 512


class InputMoments:
    """A row is the input of one output position, as (groups, channels of a group x kernel taps)."""

    def __init__(self, layer: Node, pieces: int) -> None:
        self._op, self._weight_shape, self._attrs = layer.op, layer.operands[1].shape, dict(layer.attrs)
        self._rows_a_piece = math.ceil(_ROWS / pieces)
        groups, (channels, *kernel) = layer.attrs.get("groups", 1), self._weight_shape[1:]
        taps = math.prod(kernel)
        # A block holds whole pairs of channels, for the sake of `rounding`.
        step = 2 * taps * math.ceil(channels / math.ceil(channels * taps / _BLOCK) / 2)
        self.blocks = [
            slice(start, min(start + step, channels * taps)) for start in range(0, channels * taps, step)
        ]
        self.rows = 0
        self._pending: list[Array] = []
        self._centre = np.zeros((groups, 1, channels * taps), np.float32)
        self._sum = np.zeros((groups, channels * taps))
        self._products: list[Array] = []

    def add(self, arrays: Sequence[Array], position: int) -> None:
        if not arrays[0].size:
            return
        # Seeded by its position, a piece gives the same rows whichever process measures it.
        sampled = self._sampled_rows(arrays[0], np.random.default_rng(position))
        self._pending.append(sampled.reshape(-1, *self._sum.shape).swapaxes(0, 1))
        if sum(rows.shape[1] for rows in self._pending) >= _PENDING_ROWS:
            self._accumulate()

    def merge(self, other: InputMoments) -> None:
        self._pending += other._pending
        if not other.rows:
            return
        if not self.rows:
            self._start(other._centre.copy())
        shift = (other._centre - self._centre)[:, 0]  # Its sums are about another centre.
        shifted_sum = other._sum + other.rows * shift
        self.rows += other.rows
        self._sum += shifted_sum
        with np.errstate(over="ignore", invalid="ignore"):
            for block, products, theirs in zip(self.blocks, self._products, other._products, strict=True):
                products += theirs
                products += shifted_sum[:, block, None] * shift[:, None, block]
                products += shift[:, block, None] * other._sum[:, None, block]

    def __getstate__(self) -> dict[str, Any]:
        """Sums travel, and rows of the data do not."""
        self._accumulate()
        return self.__dict__

    @property
    def has_rows(self) -> bool:
        return bool(self.rows or self._pending)

    def mean(self) -> Array:
        self._accumulate()
        return np.asarray(self._centre[:, 0] + self._sum / self.rows)

    def mean_squares(self) -> Array:
        self._accumulate()
        about_centre = np.concatenate([np.einsum("gii->gi", part) for part in self._products], axis=1)
        centre = self._centre[:, 0]
        return np.asarray((about_centre + 2 * centre * self._sum) / self.rows + centre**2)

    def covariance(self, index: int) -> Array:
        self._accumulate()
        offset = self._sum[:, self.blocks[index]] / self.rows
        return np.asarray(self._products[index] / self.rows - offset[:, :, None] * offset[:, None, :])

    def _sampled_rows(self, x: Array, random: np.random.Generator) -> Array:
        def sample_of(available: int) -> Array:
            return np.sort(random.choice(available, min(available, self._rows_a_piece), replace=False))

        if self._op == "fc":
            rows = x.reshape(-1, x.shape[-1])
            return rows[sample_of(len(rows))]
        window = conv_window(x.shape, self._weight_shape, **self._attrs)
        positions = (len(x), *window.output)
        at = np.unravel_index(sample_of(math.prod(positions)), positions)
        return np.stack([np.moveaxis(seen, 1, -1)[at] for _, seen in window.taps(window.padded(x))], -1)

    def _start(self, centre: Array) -> None:
        """Sums about a rough mean lose no precision to cancellation."""
        self._centre = centre
        self._products = [
            np.zeros((len(centre), *[block.stop - block.start] * 2), np.float32) for block in self.blocks
        ]

    def _accumulate(self) -> None:
        if not self._pending:
            return
        rows, self._pending = np.concatenate(self._pending, axis=1), []
        if not self.rows:
            self._start(rows.mean(axis=1, keepdims=True))
        rows -= self._centre
        self.rows += rows.shape[1]
        self._sum += rows.sum(axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            for block, products in zip(self.blocks, self._products, strict=True):
                part = np.ascontiguousarray(rows[:, :, block])
                products += part.swapaxes(1, 2) @ part
