"""Choosing one range for all of a tensor's channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dnnlfuse.graph import Array

_BINS = 4096
_CHUNK = 1 << 16  # Small enough for the temporaries to stay in cache.
# On little data, KL divergence prefers ranges that cut off a great deal.
_MOST_CLIPPED = 1e-4


class Range(NamedTuple):
    """Always includes zero."""

    low: float
    high: float


class Histogram:
    """Of the values that are not zero: zero has an exact code whatever the range."""

    def __init__(self, extremes: Range) -> None:
        self.extremes = extremes
        self.counts = np.zeros(_BINS, np.int64)
        self._width = (extremes.high - extremes.low) / _BINS
        self.centres = extremes.low + (np.arange(_BINS) + 0.5) * self._width

    def add(self, arrays: Sequence[Array], position: int) -> None:
        if self._width >= np.finfo(np.float32).tiny:
            for array in arrays:
                self._count(array.reshape(-1))

    def merge(self, other: Histogram) -> None:
        self.counts += other.counts

    def _count(self, flat: Array) -> None:
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK]
            self.counts += np.bincount(self._bins(chunk), minlength=_BINS)
        self.counts[self._bins(np.zeros(1, flat.dtype))] -= np.count_nonzero(flat == 0)

    def _bins(self, values: Array) -> Array:
        positions = (values - np.float32(self.extremes.low)) * np.float32(1 / self._width)
        return np.asarray(positions.clip(0, _BINS - 1, out=positions), np.intp)


def least_divergence(histogram: Histogram, symmetric: bool) -> Range:
    """The threshold on magnitudes that keeps the most information, by KL divergence."""
    low, high = histogram.extremes
    top, levels = max(-low, high), 255 if low == 0 and not symmetric else 127
    if not histogram.counts.any():
        return histogram.extremes
    counts = np.histogram(np.abs(histogram.centres), _BINS // 2, (0, top), weights=histogram.counts)[0]

    def divergence(stop: int) -> float:
        clipped = counts[stop:].sum()
        if clipped > _MOST_CLIPPED * counts.sum():
            return np.inf
        true = counts[:stop].astype(float)
        level = np.arange(stop) * levels // stop
        mass, occupied = np.bincount(level, true), np.bincount(level, true > 0)
        coarse = np.maximum(mass / np.maximum(occupied, 1), 1e-4)[level]
        true[-1] += clipped
        p, q = true[true > 0], coarse[true > 0]
        return float(np.sum(p / p.sum() * np.log(p / p.sum() * q.sum() / q)))

    threshold = top * min(range(len(counts), levels, -16), key=divergence) / len(counts)
    return Range(max(low, -threshold), min(high, threshold))
