"""Running a graph over the calibration data, to look at its inner tensors."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from dnnlfuse.graph import Graph, Value
from dnnlfuse.model import Model
from dnnlfuse.quantization.batches import Batches
from dnnlfuse.quantization.calibration_pass import CalibrationPass
from dnnlfuse.quantization.statistics import Statistic
from dnnlfuse.runtime.settings import Settings

_T = TypeVar("_T")
_Statistic = TypeVar("_Statistic", bound=Statistic)


@dataclass(frozen=True)
class Observer:
    batches: Batches
    settings: Settings
    logger: logging.Logger

    def watch(
        self,
        graph: Graph,
        statistics: Mapping[_Statistic, Sequence[Value]],
        purpose: str = "",
        pieces: int | None = None,
        *,
        finite: bool = False,
    ) -> None:
        """Add its values' arrays to each statistic. With `finite`, NaN or Inf in one of them is an error."""
        watched = dict.fromkeys(value for values in statistics.values() for value in values)
        index = {value: position for position, value in enumerate(watched)}
        calibration_pass = CalibrationPass(
            [Model(graph.returning(watched), self.settings)],
            {statistic: [index[value] for value in values] for statistic, values in statistics.items()},
            {index[value]: tensor_name(graph, value) for value in watched if finite},
        )
        self.run_pass(calibration_pass, purpose, pieces)

    def run_pass(
        self, calibration_pass: CalibrationPass, purpose: str = "", pieces: int | None = None
    ) -> None:
        """On all of the data, or its first few pieces."""
        count = min(self.batches.pieces, pieces or self.batches.pieces)
        if count and calibration_pass.statistics:
            self.batches.run_pass(
                calibration_pass, count, lambda items, total: self.progress(items, purpose, total)
            )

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
