"""Running a graph over the calibration data, to look at its inner tensors."""

from __future__ import annotations

import itertools
import logging
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from dnnlfuse.graph import Array, Graph, Value
from dnnlfuse.quantization.batches import Batches
from dnnlfuse.runtime.program import Program, Settings

_T = TypeVar("_T")


@dataclass(frozen=True)
class Observer:
    batches: Batches
    settings: Settings
    logger: logging.Logger

    def watch(
        self, graph: Graph, values: Iterable[Value], purpose: str = "", pieces: int | None = None
    ) -> Iterator[tuple[int, dict[Value, Array]]]:
        """For each piece of the data, or the first few: the number of its batch, and these values' arrays."""
        watched = list(dict.fromkeys(values))
        program = Program(graph.returning(watched), self.settings)
        count = min(self.batches.pieces, pieces or self.batches.pieces)
        for number, feeds in self.progress(itertools.islice(self.batches, count), purpose, count):
            yield number, dict(zip(watched, program.run(feeds), strict=True))

    def progress(self, items: Iterable[_T], purpose: str, count: int) -> Iterable[_T]:
        """With a bar on a terminal, for work that has a purpose to show."""
        if not purpose:
            return items
        self.logger.info(purpose)
        if not (sys.stderr and sys.stderr.isatty()):
            return items
        from rich.console import Console
        from rich.progress import track

        return track(items, purpose, total=count, console=Console(stderr=True), transient=True)


def tensor_name(graph: Graph, value: Value) -> str:
    """As MXNet's calibration names it."""
    if producer := graph.producer(value):
        return f"{producer.last_name}_output"
    return next((item.name for item in graph.inputs if item.value is value), "a constant")


def relative_error(squared_error: float, squared_norm: float) -> float:
    if not squared_norm:
        return math.inf if squared_error else 0.0
    return math.sqrt(squared_error / squared_norm)


def pairwise_errors(results: Iterable[Sequence[tuple[Array, Array]]]) -> list[float]:
    """Given (found, expected) pairs for each piece of data, the relative L2 error of each pair overall."""
    totals: dict[int, Array] = defaultdict(lambda: np.zeros(2))
    for pairs in results:
        for index, (found, expected) in enumerate(pairs):
            totals[index] += _energy(_difference(found, expected)), _energy(expected)
    return [relative_error(*total) for total in totals.values()]


def _difference(found: Array, expected: Array) -> Array:
    """Where a size depends on the data, the elements that one of the two lacks count as zeros."""
    difference = np.zeros(max(found.size, expected.size))
    difference[: found.size] = found.ravel()
    difference[: expected.size] -= expected.ravel()
    return difference


def _energy(array: Array) -> float:
    return float(np.square(array, dtype=float).sum())
