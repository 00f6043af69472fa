"""Statistics that can be gathered on parts of the data and then merged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from dnnlfuse.graph import Array, TensorType


class Statistic(Protocol):
    def add(self, arrays: Sequence[Array], position: int) -> None:
        """Take in what the piece of data at this position gave."""

    def merge(self, other: Any) -> None:
        """Take in all that a copy of this statistic took in, from later pieces. `other` is only read."""


class Types:
    """Of the first arrays that begin with arrays of the `known` types."""

    def __init__(self, known: Sequence[TensorType]) -> None:
        self._known = list(known)
        self.types: list[TensorType] = []

    def add(self, arrays: Sequence[Array], position: int) -> None:
        types = list(map(TensorType.of, arrays))
        if not self.types and types[: len(self._known)] == self._known:
            self.types = types[len(self._known) :]

    def merge(self, other: Types) -> None:
        self.types = self.types or other.types


class Extremes:
    """Of all the arrays and zero."""

    def __init__(self) -> None:
        self.low = self.high = 0.0

    def add(self, arrays: Sequence[Array], position: int) -> None:
        self.low = min(self.low, *(float(array.min(initial=0)) for array in arrays))
        self.high = max(self.high, *(float(array.max(initial=0)) for array in arrays))

    def merge(self, other: Extremes) -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)


class Magnitudes:
    """The largest of each channel along an axis."""

    def __init__(self, axis: int) -> None:
        self._axis = axis
        self.largest: Array = np.zeros(1, np.float32)

    def add(self, arrays: Sequence[Array], position: int) -> None:
        (x,) = arrays
        others = tuple(np.delete(np.arange(x.ndim), self._axis).tolist())
        low, high = x.min(axis=others, initial=0), x.max(axis=others, initial=0)
        self.largest = np.maximum(self.largest, np.maximum(high, -low))

    def merge(self, other: Magnitudes) -> None:
        self.largest = np.maximum(self.largest, other.largest)


class Deviation:
    """Of what was found from what was expected."""

    def __init__(self) -> None:
        self._squared_error = self._squared_norm = 0.0

    def add(self, arrays: Sequence[Array], position: int) -> None:
        found, expected = arrays
        # A mask may pass on to an output. Its infinities count as neither signal nor error.
        if not (is_finite := np.isfinite(expected)).all():
            found = (
                np.where(is_finite, found, 0)
                if found.shape == expected.shape
                else np.nan_to_num(found, posinf=0, neginf=0)
            )
            expected = np.where(is_finite, expected, 0)
        self._squared_error += _energy(_difference(found, expected))
        self._squared_norm += _energy(expected)

    def merge(self, other: Deviation) -> None:
        self._squared_error += other._squared_error
        self._squared_norm += other._squared_norm

    def relative_error(self) -> float:
        """In the L2 norm."""
        if not self._squared_norm:
            return math.inf if self._squared_error else 0.0
        return math.sqrt(self._squared_error / self._squared_norm)


def _difference(found: Array, expected: Array) -> Array:
    """Where a size depends on the data, the elements that one of the two lacks count as zeros."""
    difference = np.zeros(max(found.size, expected.size))
    difference[: found.size] = found.ravel()
    difference[: expected.size] -= expected.ravel()
    return difference


def _energy(array: Array) -> float:
    flat = array.astype(float, copy=False).ravel()
    total = float(np.einsum("i,i", flat, flat))
    return math.inf if math.isnan(total) else total
