"""What runs in an engine's own process. It imports little, since the process is weighed."""

import pickle
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import machine
from benchmarks.engines.base import Engine
from benchmarks.streams.traffic import Answer, Traffic
from benchmarks.workload import Feeds, Workload

_LATER_CALLS = 3


@dataclass(frozen=True)
class Sight:
    """The time of a shape's first call, and the median of its next few."""

    first_ms: float
    later_ms: float


@dataclass
class Record:
    start_seconds: float  # To import, load and warm up.
    milliseconds: list[float] = field(default_factory=list)  # Of each call.
    resident_bytes: list[int] = field(default_factory=list)  # After each call.
    peak_bytes: int = 0
    sights: list[Sight] = field(default_factory=list)


_engine: Engine
_record: Record
_answers: Iterator[Answer]


def start(engine_type: type[Engine], workload: Workload, warm_up: Traffic, stream: Traffic) -> None:
    global _engine, _record, _answers
    begun = time.perf_counter()
    _engine = engine_type(workload)
    for _ in warm_up.play(_engine.run):
        pass
    _record, _answers = Record(time.perf_counter() - begun), stream.play(_recorded_run)


def take_turn(answers_file: Path, calls: float, seconds: float) -> int:
    """Serve the stream until either limit is reached, and return the number of calls.

    Answers go to a file, where they do not count as the engine's memory.
    """
    served, deadline = 0, time.perf_counter() + seconds
    with answers_file.open("ab") as file:
        for answer in _answers:
            pickle.dump(answer, file, pickle.HIGHEST_PROTOCOL)
            served += 1
            if served >= calls or time.perf_counter() >= deadline:
                break
    return served


def finish() -> Record:
    _record.peak_bytes = machine.peak_resident_bytes()
    return _record


def first_sights(unseen: Traffic) -> list[Sight]:
    sights = []

    def run_repeatedly(feeds: Feeds) -> Answer:
        answer, first = _timed_run(feeds)
        sights.append(Sight(first, statistics.median(_timed_run(feeds)[1] for _ in range(_LATER_CALLS))))
        return answer

    for _ in unseen.play(run_repeatedly):
        pass
    return sights


def _recorded_run(feeds: Feeds) -> Answer:
    answer, milliseconds = _timed_run(feeds)
    _record.milliseconds.append(milliseconds)
    _record.resident_bytes.append(machine.resident_bytes())
    return answer


def _timed_run(feeds: Feeds) -> tuple[Answer, float]:
    begun = time.perf_counter()
    answer = _engine.run(feeds)
    return answer, 1000 * (time.perf_counter() - begun)
