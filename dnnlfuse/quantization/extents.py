"""Statistics of each channel's values, in folds of the data, so that one fold can test the others' ranges."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dnnlfuse.graph import Array

FOLDS = 8
_FEWEST_WHOLE_FOLDS = 4  # With fewer pieces, each is divided.
_BINS_A_UNIT, _UNITS = 256, 8
_SAMPLED = 1 << 22  # Values of a tensor, in all. More tell no more of its tails.
_FEWEST_SAMPLED = 1 << 12


class Source(NamedTuple):
    """Where a tensor has its channels."""

    axis: int
    numbers: Array
    """For each index of that axis. A single number stands for the whole tensor."""


def _folds(x: Array, source: Source, position: int, pieces: int) -> Iterator[tuple[int, Array]]:
    """Each part is (before, channels, after)."""
    if not x.size:
        return
    before = math.prod(x.shape[: source.axis]) if len(source.numbers) > 1 else len(x) if x.ndim else 1
    x = x.reshape(before, len(source.numbers), -1)
    parts = 1 if pieces >= _FEWEST_WHOLE_FOLDS else math.ceil(FOLDS / pieces)
    for index, part in enumerate(np.array_split(x, parts, axis=0 if before > 1 else 2)):
        if part.size:
            yield (position * parts + index) % FOLDS, part


class Extents:
    """Of tensors that share their channels."""

    def __init__(self, sources: Sequence[Source], channels: int, pieces: int) -> None:
        self.sources, self.pieces = sources, pieces
        self.lows, self.highs = np.full((FOLDS, channels), np.inf), np.full((FOLDS, channels), -np.inf)
        self._sums = np.zeros((3, channels))

    def add(self, arrays: Sequence[Array], position: int) -> None:
        for x, source in zip(arrays, self.sources, strict=True):
            for fold, part in _folds(x, source, position, self.pieces):
                np.minimum.at(self.lows[fold], source.numbers, part.min(axis=(0, 2)))
                np.maximum.at(self.highs[fold], source.numbers, part.max(axis=(0, 2)))
                sample = _sample(part, self.pieces).astype(float)
                for power, total in enumerate(self._sums):
                    np.add.at(total, source.numbers, (sample**power).sum(axis=(0, 2)))

    def merge(self, other: Extents) -> None:
        self.lows, self.highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        self._sums += other._sums

    @property
    def counts(self) -> Array:
        """Of the values that were sampled."""
        return np.asarray(self._sums[0])

    @property
    def means(self) -> Array:
        return np.asarray(self._sums[1] / np.maximum(self.counts, 1))

    @property
    def variances(self) -> Array:
        return np.asarray(np.maximum(self._sums[2] / np.maximum(self.counts, 1) - self.means**2, 0))


class Tails:
    """How far values lie from their channel's centre, where 1 is the bound that the other folds give it."""

    REACHES = np.arange(_BINS_A_UNIT * _UNITS + 1) / _BINS_A_UNIT

    def __init__(self, extents: Extents, centres: Array, reaches: Array, importance: Array) -> None:
        """`reaches` are (folds, below and above, channels)."""
        self._sources, self._pieces = extents.sources, extents.pieces
        self._centres, self._reaches, self._importance = centres, reaches, importance
        self.masses = np.zeros((2, len(self.REACHES)))
        """Each value counts by what an error of its channel's whole reach would cost."""

    def add(self, arrays: Sequence[Array], position: int) -> None:
        for x, source in zip(arrays, self._sources, strict=True):
            for fold, part in _folds(x, source, position, self._pieces):
                at = source.numbers[:, None]
                offsets = _sample(part, self._pieces) - self._centres[at]
                is_above = offsets > 0
                reach = np.where(is_above, self._reaches[fold, 1, at], self._reaches[fold, 0, at])
                bins = np.minimum(np.abs(offsets) / reach, _UNITS) * _BINS_A_UNIT + 0.5
                places = bins.astype(np.intp) + is_above * len(self.REACHES)
                weights = self._importance[at] * reach**2
                self.masses += np.bincount(places.ravel(), weights.ravel(), self.masses.size).reshape(2, -1)

    def merge(self, other: Tails) -> None:
        self.masses += other.masses


def _sample(part: Array, pieces: int) -> Array:
    step = part.size // max(_SAMPLED // max(pieces, FOLDS), _FEWEST_SAMPLED) | 1
    return part[:, :, ::step] if part.shape[2] >= len(part) else part[::step]
