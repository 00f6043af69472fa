"""Serve one stream on several engines, which take turns so that all meet the same noise."""

import math
import pickle
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks import runner
from benchmarks.engines.base import Engine
from benchmarks.streams import worker
from benchmarks.streams.traffic import Answer, Traffic
from benchmarks.workload import Workload


class Entrant(NamedTuple):
    engine: type[Engine]
    workload: Workload
    unseen: Traffic | None = None  # Played after the stream, to time first sights.


class Round(NamedTuple):
    records: dict[str, worker.Record]
    answers: dict[str, list[Answer]]


def serve(entrants: Mapping[str, Entrant], warm_up: Traffic, stream: Traffic) -> Round:
    """The first entrant sets the pace: the calls that fill its turn are the next turn of every other."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        processes = {name: stack.enter_context(runner.own_process()) for name in entrants}

        def turn(name: str, calls: float = math.inf, seconds: float = math.inf) -> int:
            time.sleep(runner.PAUSE_SECONDS)
            return processes[name].submit(worker.take_turn, folder / name, calls, seconds).result()

        for name, entrant in entrants.items():
            time.sleep(runner.PAUSE_SECONDS)
            processes[name].submit(worker.start, entrant.engine, entrant.workload, warm_up, stream).result()
        pacer, *others = entrants
        while served := turn(pacer, seconds=runner.ROUND_SECONDS):
            for name in others:
                turn(name, calls=served)

        records = {name: process.submit(worker.finish).result() for name, process in processes.items()}
        for name, entrant in entrants.items():
            if entrant.unseen:
                time.sleep(runner.PAUSE_SECONDS)
                records[name].sights = processes[name].submit(worker.first_sights, entrant.unseen).result()
        answers = {name: _read(folder / name, len(record.milliseconds)) for name, record in records.items()}
    return Round(records, answers)


def _read(answers_file: Path, count: int) -> list[Answer]:
    with answers_file.open("rb") as file:
        return [pickle.load(file) for _ in range(count)]
