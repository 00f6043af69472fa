"""Where a call's time goes."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from time import perf_counter
from typing import Any, TypeVar

from dnnlfuse.diagnostics.workload import Feeds, Shapes, Workload, check_duration, rounds, warm_up
from dnnlfuse.model import Model, program_of
from dnnlfuse.native.peak import peak_operations
from dnnlfuse.reports.explanation import shown_steps, step_record
from dnnlfuse.reports.profile import Profile
from dnnlfuse.runtime.timing import Span, timed

_Key = TypeVar("_Key", bound=Hashable)
_Calls = Sequence[Sequence[Span]]
"""The spans of each measured call."""

_MOST_CALLS = 200


def profile(
    model: Model, feeds: Feeds = None, *, shapes: Shapes = None, seconds: float = 1, calls: int | None = None
) -> Profile:
    """The median time of each step of the plan, and its share of the machine's peak arithmetic.

    The arguments are those of `bench`.
    """
    check_duration(seconds, calls)
    workload = Workload.of(model, feeds, shapes).unchecked()
    workload.model.run(workload.feeds)
    plan = workload.program.plan_for(*workload.shapes.values())
    spans: list[Span] = []
    tour = timed(spans.append)

    def call() -> tuple[float, list[Span]]:
        spans.clear()
        start = perf_counter()
        tour.run(plan, workload.arrays)
        return perf_counter() - start, spans.copy()

    _peaks(model)  # Before the calls as well as after them, in case one of the two moments is bad.
    warm_up(call, seconds, calls)
    by_duration = sorted((call() for _ in rounds(seconds, calls, _MOST_CALLS)), key=lambda found: found[0])
    duration, typical = by_duration[len(by_duration) // 2]
    peaks = _peaks(model)
    by_position = _grouped([found for _, found in by_duration], lambda span: span.position)
    total = sum(map(_seconds, by_position.values()))
    records = [
        step_record(step) | _measures(by_position.get(position, [[]]), total, peaks)
        for position, step in shown_steps(tour.steps).items()
    ]
    threads = program_of(model).threads
    return Profile(records, workload.shapes, threads, len(by_duration), duration, peaks, typical)


def _peaks(model: Model) -> dict[str, float]:
    has_kernels = program_of(model).settings.native and model.backend != "REFERENCE"
    return peak_operations(program_of(model).threads) if has_kernels else {}


def _grouped(calls: _Calls, key: Callable[[Span], _Key]) -> dict[_Key, _Calls]:
    groups: dict[_Key, dict[int, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for number, spans in enumerate(calls):
        for span in spans:
            groups[key(span)][number].append(span)
    return {name: list(group.values()) for name, group in groups.items()}


def _seconds(calls: _Calls) -> float:
    return statistics.median(sum((span.end - span.start) / span.workers for span in spans) for spans in calls)


def _measures(calls: _Calls, total: float, peaks: Mapping[str, float]) -> dict[str, Any]:
    seconds = _seconds(calls)
    counted = [span.step for span in calls[0] if span.step.products and span.step.precision in peaks]
    at_peak = sum(2 * step.products / peaks[step.precision] for step in counted)
    return {
        "milliseconds": 1e3 * seconds,
        "share_of_time": seconds / total if total else 0.0,
        "share_of_peak": at_peak / seconds if at_peak and seconds else None,
        "operations": 2 * sum(span.step.products for span in calls[0]),
    }
