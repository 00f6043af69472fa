"""Calibration data in Ray's object store. The driver holds only references to it.

The tasks keep no state, so Ray runs again any whose worker is lost.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import ray
from ray.data import Dataset
from ray.exceptions import RayTaskError

from dnnlfuse.backends import Backend
from dnnlfuse.errors import Error
from dnnlfuse.graph import Graph
from dnnlfuse.model import Model, program_of
from dnnlfuse.quantization.batches import Batches, Progress
from dnnlfuse.quantization.calibration_pass import CalibrationPass
from dnnlfuse.quantization.pieces import Cutter, check_ranks, fuller
from dnnlfuse.quantization.statistics import Statistic
from dnnlfuse.ray.columns import as_feeds, input_columns, require_inputs
from dnnlfuse.ray.worker import load_here
from dnnlfuse.runtime.settings import Settings


class ClusterBatches(Batches):
    """The same pieces as one process would cut from the dataset's batches, however many workers there are."""

    def __init__(
        self,
        dataset: Dataset,
        columns: Mapping[str, str] | None,
        batch_size: int,
        workers: int | None,
        cpus: int,
    ) -> None:
        self._dataset, self._columns, self._batch_size = dataset, columns, int(batch_size)
        self._workers, self._cpus = workers, int(cpus)
        self._stored: list[ray.ObjectRef[Any]] = []

    def fill(self, graph: Graph, most_batches: int | None, most_samples: int | None) -> None:
        columns = input_columns([item.name for item in graph.inputs], self._columns)
        dataset = self._limited(most_batches, most_samples).materialize()
        if not (rows := dataset.count()):
            return
        require_inputs(columns, dataset.columns() or ())
        starts = [
            share.start * self._batch_size for share in self._shares(math.ceil(rows / self._batch_size))
        ]
        shards = dataset.split_at_indices(starts[1:]) if starts[1:] else [dataset]
        carrier = ray.put(Model(graph, Settings(Backend.named("REFERENCE"), threads=1)))  # A model pickles.
        streams: list[Any] = [
            _cut.remote(carrier, shard, columns, self._batch_size, start, most_samples)
            for shard, start in zip(shards, starts, strict=True)
        ]
        for *pieces, summary in streams:
            types, samples = _result(summary)
            check_ranks(graph, types, self.types)
            self._stored += pieces
            self.types, self.samples = fuller(self.types, types), self.samples + samples
        self.pieces = len(self._stored)

    def run_pass(self, calibration_pass: CalibrationPass, pieces: int, progress: Progress) -> None:
        task, blank = _run_pass.options(num_cpus=self._cpus), ray.put(calibration_pass)
        results = [
            task.remote(blank, self._stored[share.start : share.stop], share.start)
            for share in self._shares(pieces)
        ]
        # After an error the other tasks are left to finish: a race in `ray.cancel` can abort the driver.
        for _ in progress(range(len(results)), len(results)):
            # In order, so that sums are repeatable, and each is let go at once, since covariances are large.
            for statistic, part in zip(calibration_pass.statistics, _result(results.pop(0)), strict=True):
                statistic.merge(part)

    def close(self) -> None:
        self._stored.clear()

    def _limited(self, most_batches: int | None, most_samples: int | None) -> Dataset:
        limits = [most_batches, most_samples and math.ceil(most_samples / self._batch_size)]
        batches = min(filter(None, limits), default=None)
        return self._dataset.limit(int(batches) * self._batch_size) if batches else self._dataset

    def _shares(self, count: int) -> list[range]:
        """A run of `range(count)` for each worker. None is empty."""
        workers = min(
            count, self._workers or max(1, int(ray.cluster_resources().get("CPU", 0)) // self._cpus)
        )
        bounds = [count * worker // workers for worker in range(workers + 1)]
        return list(itertools.starmap(range, itertools.pairwise(bounds)))


@ray.remote
def _cut(
    model: Model,
    shard: Dataset,
    columns: Mapping[str, str],
    batch_size: int,
    start: int,
    most_samples: int | None,
) -> Iterator[Any]:
    """The pieces of the shard that begins at row `start`. Last come their types and number of samples."""
    cutter = Cutter(program_of(model).graph, None, most_samples and most_samples - start)
    batches: Any = shard.iter_batches(batch_size=batch_size, batch_format="numpy")
    yield from cutter.pieces((as_feeds(batch, columns) for batch in batches), start // batch_size)
    yield cutter.types, cutter.samples


@ray.remote
def _run_pass(blank: CalibrationPass, pieces: list[ray.ObjectRef[Any]], first: int) -> list[Statistic]:
    # Arrays that come from the object store are read-only.
    calibration_pass = replace(
        blank, models=list(map(load_here, blank.models)), statistics=copy.deepcopy(blank.statistics)
    )
    calibration_pass.add(map(ray.get, pieces), first)
    return list(calibration_pass.statistics)


def _result(reference: ray.ObjectRef[Any]) -> Any:
    """Our own errors come back as they were raised."""
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, Error):
            raise error.cause from None
        raise
