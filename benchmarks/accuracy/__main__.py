"""Quantize trained models with dnnlfuse and with its peers, and compare each with the float model."""

import argparse
import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from benchmarks import machine, onnx_files
from benchmarks.accuracy import deployed, fidelity
from benchmarks.accuracy.quantizers import quantizers
from benchmarks.accuracy.report import Comparison, Report, Score
from benchmarks.accuracy.trial import run_trial
from benchmarks.engines.registry import ENGINES, Engine, MXNetEngine
from benchmarks.models import cached_checkpoint, cached_onnx_file
from benchmarks.report import print_table
from benchmarks.workload import Workload
from testkit.models import trained
from testkit.models.zoo import INPUT_NAME


def main() -> None:
    options = _parse_options()
    engines = quantizers(options.engines)
    if options.set != "resnets":
        return _other_set(options, engines)
    comparisons = [_compare(model, engines) for model in options.models or trained.MODELS]
    report = Report(machine.cpu_name(), machine.has_vnni(), machine.usable_cpus(), comparisons)
    for comparison in comparisons:
        print()
        print_table(comparison.to_table(report.cpu))
    if options.json:
        options.json.write_text(report.to_json() + "\n")


def _other_set(options: argparse.Namespace, engines: Mapping[str, type[Engine]]) -> None:
    try:
        if options.set == "deployed":
            results = {
                name: deployed.measure(name, engines) for name in options.models or onnx_files.JUDGED_IN_INT8
            }
            print_table(deployed.table_of(results, machine.cpu_name()))
        else:
            from benchmarks.accuracy import (
                decoder,
            )  # It imports dnnlfuse, which the peers' processes must not.

            print_table(decoder.table_of(results := decoder.measure(options.zoo), machine.cpu_name()))
    except onnx_files.MissingModelError as error:
        raise SystemExit(f"error: {error}") from error
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")


def _compare(model: str, engines: Mapping[str, type[Engine]]) -> Comparison:
    workload = _workload(model, with_onnx=not all(engine.reads_checkpoints for engine in engines.values()))
    print(f"Running {model} in float", file=sys.stderr)
    # A peer gives the float answers, so that a fault in our float path cannot hide in both sides.
    float_logits, _ = run_trial(MXNetEngine, replace(workload, precision="f32", calibration=()))
    scores = {}
    for name, engine in engines.items():
        print(f"Quantizing {model} with {name}", file=sys.stderr)
        logits, cost = run_trial(engine, workload)
        scores[name] = Score(
            fidelity.agreement(logits, float_logits), fidelity.error(logits, float_logits), cost
        )
    return Comparison(model, scores)


def _workload(model: str, *, with_onnx: bool) -> Workload:
    checkpoint = cached_checkpoint(model, trained.export)
    batches = trained.calibration_batches()
    return Workload(
        feeds={INPUT_NAME: batches[0]},
        threads=machine.usable_cpus(),
        checkpoint=checkpoint,
        onnx_file=cached_onnx_file(checkpoint, batches[0].shape) if with_onnx else None,
        precision="int8",
        calibration=[{INPUT_NAME: batch} for batch in batches],
    )


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.accuracy",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--set", choices=("resnets", "deployed", "decoder"), default="resnets", help="which models")
    add("--models", nargs="+", help=f"some of {', '.join(trained.MODELS)}; or folders of the deployed set")
    onnx_files.add_zoo_option(parser)
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="whose quantizers to run")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser.parse_args()


if __name__ == "__main__":
    main()
