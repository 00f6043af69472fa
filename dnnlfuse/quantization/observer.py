"""Running a graph over the calibration data, to look at its inner tensors."""

from __future__ import annotations

import itertools
import logging
import sys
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
    return (
        float((squared_error / squared_norm) ** 0.5)
        if squared_norm
        else float("inf")
        if squared_error
        else 0.0
    )


def pairwise_errors(results: Iterable[Sequence[tuple[Array, Array]]]) -> list[float]:
    """Given (found, expected) pairs for each piece of data, the relative L2 error of each pair overall."""
    totals: Array | float = 0.0
    for pairs in results:
        totals = totals + np.array(
            [(_energy(found - expected.astype(float)), _energy(expected)) for found, expected in pairs]
        )
    return [relative_error(*total) for total in np.reshape(totals, (-1, 2))]


def _energy(array: Array) -> float:
    return float(np.square(array, dtype=float).sum())
