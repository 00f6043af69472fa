"""How long whole calls take."""

from __future__ import annotations

from time import perf_counter

import numpy as np

from dnnlfuse.diagnostics.workload import Feeds, Shapes, Workload, check_duration, rounds, warm_up
from dnnlfuse.model import Model, program_of
from dnnlfuse.reports.benchmark import Benchmark

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def bench(
    model: Model, feeds: Feeds = None, *, shapes: Shapes = None, seconds: float = 2, calls: int | None = None
) -> Benchmark:
    """Latency percentiles and throughput, for calls that follow one another.

    Args:
        model: From `load` or `quantize_net`.
        feeds: Arrays by input name, or one array for the first input. The other inputs are made up.
        shapes: Of the inputs that are made up. By default, shapes that the model accepts.
        seconds: For about how long to measure, after warming up.
        calls: Measure just this many calls instead.
    """
    check_duration(seconds, calls)
    workload = Workload.of(model, feeds, shapes)

    def timed_call() -> float:
        start = perf_counter()
        workload.model.run(workload.feeds)
        return 1e3 * (perf_counter() - start)

    first = timed_call()
    warm_up(timed_call, seconds, calls)
    times = np.array([timed_call() for _ in rounds(seconds, calls)])
    latency = {name: float(np.percentile(times, rank)) for name, rank in _PERCENTILES.items()}
    mean = float(times.mean())
    batch = next((shape[0] for shape in workload.shapes.values() if shape), 1)
    return Benchmark(
        shapes={name: list(shape) for name, shape in workload.shapes.items()},
        backend=model.backend,
        threads=program_of(model).threads,
        calls=len(times),
        first_call_milliseconds=first,
        milliseconds={**latency, "mean": mean},
        calls_per_second=1e3 / mean,
        samples_per_second=1e3 * batch / mean,
    )
