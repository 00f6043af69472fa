"""Set one engine up in its own process, and have it classify the held-out photographs."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.engines.base import Engine
from benchmarks.engines.dnnlfuse import DnnlfuseEngine
from benchmarks.runner import own_process
from benchmarks.workload import Workload
from testkit.models import trained
from testkit.models.zoo import INPUT_NAME


@dataclass(frozen=True)
class Cost:
    """What it took to import the library, load the model and quantize it."""

    seconds: float
    peak_resident_bytes: int
    saved_bytes: int | None  # Measured for dnnlfuse only.


def run_trial(engine_type: type[Engine], workload: Workload) -> tuple[np.ndarray, Cost]:
    """Return the logits, a row for each image, and the cost of setting up."""
    with own_process() as worker:
        return worker.submit(_trial, engine_type, workload).result()


def _trial(engine_type: type[Engine], workload: Workload) -> tuple[np.ndarray, Cost]:
    start = time.perf_counter()
    engine = engine_type(workload)
    cost = Cost(time.perf_counter() - start, machine.peak_resident_bytes(), _saved_bytes(engine))
    # The test images are made only now, so that they do not count towards the peak.
    logits = [engine.run({INPUT_NAME: batch})[0] for batch in trained.held_out_batches()]
    return np.concatenate(logits), cost


def _saved_bytes(engine: Engine) -> int | None:
    if not isinstance(engine, DnnlfuseEngine):
        return None
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.dnnlfuse")
        engine.model.save(file)
        return file.stat().st_size
