"""Time the first answer from process start, and weigh the process: `python -m benchmarks.startup`."""

import argparse
import os
import pickle
import subprocess
import sys
import time

from benchmarks import machine, runner
from benchmarks.engines.registry import ENGINES
from benchmarks.models import zoo_workload
from benchmarks.report import plain_table, print_table
from benchmarks.workload import Workload


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("--model", default="resnet50_v1", help="a name in Gluon's vision zoo, or mlp")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="who races")
    parser.add_argument("--rounds", type=int, default=runner.ROUNDS, help="starts for each engine")
    options = parser.parse_args()
    workload = zoo_workload(options.model, 1, "f32", machine.usable_cpus(), with_onnx=True)

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # So only an engine's first start compiles its modules.
    rounds = [[_start(engine, workload) for engine in options.engines] for _ in range(options.rounds)]
    table = plain_table(f"{machine.cpu_name()}, {options.model}, f32", "The best of each engine's starts.")
    table.add_column("engine")
    for heading in ("first answer, s", "resident, MB", "most resident, MB"):
        table.add_column(heading, justify="right")
    for engine, starts in zip(options.engines, zip(*rounds, strict=True), strict=True):
        seconds, resident, peak = map(min, zip(*starts, strict=True))
        table.add_row(engine, f"{seconds:.2f}", f"{resident / 1e6:.0f}", f"{peak / 1e6:.0f}")
    print_table(table)


def _start(engine: str, workload: Workload) -> tuple[float, float, float]:
    request, start = pickle.dumps((ENGINES[engine], workload)), time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.first_answer"], input=request, stdout=subprocess.PIPE, check=True
    )
    answered, resident, peak = map(float, done.stdout.split()[-3:])
    return answered - start, resident, peak


if __name__ == "__main__":
    main()
