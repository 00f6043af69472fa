"""Time engines fairly: each in its own process, taking turns so that all meet the same noise."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from benchmarks.engines.base import Engine, UnreadableModelError
from benchmarks.workload import Feeds, Workload

ROUNDS = 8
ROUND_SECONDS = 0.3
PAUSE_SECONDS = 0.25  # Long enough for the last engine's spinning threads to go to sleep.
WARM_UP_CALLS = 3


@dataclass(frozen=True)
class Result:
    outputs: list[np.ndarray]
    round_medians_ms: list[float]

    @property
    def milliseconds(self) -> float:
        """The best round's median: noise only ever adds time."""
        return min(self.round_medians_ms)


def own_process() -> ProcessPoolExecutor:
    """Start one fresh worker. A fork would inherit this process's libraries."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def race(engines: Mapping[str, type[Engine]], workload: Workload, rounds: int = ROUNDS) -> dict[str, Result]:
    """Run `workload` on each engine, and return their answers and times."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(own_process()) for name in engines}
        results = {}
        for name, worker in workers.items():
            try:
                results[name] = Result(worker.submit(start, engines[name], workload).result(), [])
            except UnreadableModelError as error:
                print(f"{name} is left out: {error}", file=sys.stderr)
        for _ in range(rounds):
            for name, result in results.items():
                time.sleep(PAUSE_SECONDS)
                result.round_medians_ms.append(workers[name].submit(time_round).result())
    return results


# The rest runs in a worker process, which keeps its one engine from turn to turn.
_engine: Engine
_feeds: Feeds


def start(engine_type: type[Engine], workload: Workload) -> list[np.ndarray]:
    """Set the engine up, and return its answer once it is warm."""
    global _engine, _feeds
    _engine, _feeds = engine_type(workload), workload.feeds
    for _ in range(WARM_UP_CALLS):
        outputs = _engine.run(_feeds)
    return outputs


def time_round() -> float:
    """Call the engine for one round, and return the median call in milliseconds."""
    seconds = []
    deadline = time.perf_counter() + ROUND_SECONDS
    while (begun := time.perf_counter()) < deadline:
        _engine.run(_feeds)
        seconds.append(time.perf_counter() - begun)
    return 1000 * statistics.median(seconds)
