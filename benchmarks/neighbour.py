"""Show what one busy neighbour process costs: `python -m benchmarks.neighbour`."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

from benchmarks import machine, runner
from benchmarks.engines.dnnlfuse import DnnlfuseEngine
from benchmarks.models import zoo_workload
from benchmarks.race import STANDARD_MODELS
from benchmarks.report import plain_table, print_table
from benchmarks.workload import Precision, Workload


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.neighbour", description=__doc__)
    parser.add_argument(
        "--models", nargs="+", default=STANDARD_MODELS, help="names in Gluon's vision zoo, or mlp"
    )
    parser.add_argument("--precision", choices=get_args(Precision), default="f32")
    parser.add_argument(
        "--rounds", type=int, default=runner.ROUNDS, help="turns alone, and as many beside it"
    )
    options = parser.parse_args()

    table = plain_table(
        f"{machine.cpu_name()}, {options.precision}", "Milliseconds a call: the median of the rounds."
    )
    table.add_column("model")
    for heading in ("alone", "beside a busy process", "factor"):
        table.add_column(heading, justify="right")
    for model in options.models:
        workload = zoo_workload(model, 1, options.precision, machine.usable_cpus(), with_onnx=False)
        alone, crowded = _alone_and_crowded(workload, options.rounds)
        table.add_row(model, f"{alone:.3f}", f"{crowded:.3f}", f"{crowded / alone:.2f}")
    print_table(table)


def _alone_and_crowded(workload: Workload, rounds: int) -> tuple[float, float]:
    alone, crowded = [], []
    with runner.own_process() as worker:
        worker.submit(runner.start, DnnlfuseEngine, workload).result()
        for _ in range(rounds):
            time.sleep(1)  # For the last neighbour to be forgotten.
            alone.append(worker.submit(runner.time_round).result())
            with _busy_process():
                crowded.append(worker.submit(runner.time_round).result())
    return statistics.median(alone), statistics.median(crowded)


@contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    main()
