"""Race fused MXNet on the published checkpoints in ../shared/models: `python -m benchmarks.published`."""

import argparse
import sys
from pathlib import Path

from benchmarks import machine, runner
from benchmarks.engines.dnnlfuse import DnnlfuseEngine
from benchmarks.engines.mxnet import MXNetExecutorEngine
from benchmarks.models import cached_checkpoint
from benchmarks.report import Report, Row, print_table
from benchmarks.workload import Workload
from testkit.models.published import Published, published

_ENGINES = {"dnnlfuse": DnnlfuseEngine, "mxnet": MXNetExecutorEngine}


def main() -> None:
    models = {name: model for name, model in published().items() if model.runs_in_mxnet}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.published", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=models, default=list(models), metavar="NAME")
    parser.add_argument("--rounds", type=int, default=runner.ROUNDS, help="turns for each engine")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if not models:
        parser.error("../shared/models is absent")

    rows = [_race(models[name], options.rounds) for name in options.models]
    report = Report(machine.cpu_name(), machine.usable_cpus(), "as published", options.rounds, rows)
    print_table(report.to_table())
    if options.json:
        options.json.write_text(report.to_json() + "\n")


def _race(model: Published, rounds: int) -> Row:
    print(f"Racing {model.name}", file=sys.stderr)
    checkpoint = cached_checkpoint(model.name, lambda _, folder: model.export(folder))
    workload = Workload(model.feeds(), machine.usable_cpus(), checkpoint)
    times = {name: result.milliseconds for name, result in runner.race(_ENGINES, workload, rounds).items()}
    return Row(model.name, len(next(iter(workload.feeds.values()))), times)


if __name__ == "__main__":
    main()
