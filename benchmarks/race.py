"""Race dnnlfuse against fused MXNet, ONNX Runtime and OpenVINO: `python -m benchmarks.race`."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from benchmarks import machine, onnx_files, runner
from benchmarks.agreement import INT8_TOLERANCE, TOLERANCE, TRAINED_TOLERANCE, disagreements
from benchmarks.engines.registry import ENGINES
from benchmarks.models import minilm_workload, zoo_workload
from benchmarks.options import positive
from benchmarks.peak import operations_and_peak
from benchmarks.report import OURS, Report, Row, print_table
from benchmarks.workload import Precision, Workload
from testkit.models import zoo
from testkit.models.sentences import MINILM

STANDARD_MODELS = ["resnet50_v1", "resnet18_v1", "mobilenetv2_1.0", zoo.MLP]


def main() -> int:
    """Return 1 if float answers disagree, and otherwise 0."""
    options = _parse_options()
    engines = {name: ENGINES[name] for name in options.engines}
    workloads = _standard_workloads(options) if options.set == "standard" else _onnx_workloads(options)

    rows, peaks, failures = [], [], []
    for model, batch, workload in workloads:
        label = f"{model}, batch {batch}"
        print(f"Racing {label}", file=sys.stderr)  # A plain line: a spinner would compete for the cores.
        racing = {name: engine for name, engine in engines.items() if workload.checkpoint or name != "mxnet"}
        results = runner.race(racing, workload, options.rounds)
        times = {name: result.milliseconds for name, result in results.items()}
        operations, peak = operations_and_peak(workload)
        rows.append(Row(model, batch, times, operations))
        peaks.append(peak)
        if options.precision == "f32":
            answers = {name: result.outputs for name, result in results.items()}
            failures += [
                f"{label}: {each}" for each in disagreements(answers, _tolerance(options.set, model))
            ]

    report = Report(machine.cpu_name(), options.threads, options.precision, options.rounds, rows, max(peaks))
    print_table(report.to_table())
    if options.json:
        options.json.write_text(report.to_json() + "\n")
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0


def _standard_workloads(options: argparse.Namespace) -> Iterator[tuple[str, int, Workload]]:
    precision, threads = options.precision, options.threads
    with_onnx = not all(ENGINES[name].reads_checkpoints for name in options.engines)
    for model in options.models or STANDARD_MODELS + [MINILM] * (precision == "f32"):
        for batch in options.batches or ([1, 8] if model == MINILM else [1, 16]):
            if model == MINILM:
                yield model, batch, minilm_workload(batch, precision, threads)
            else:
                yield model, batch, zoo_workload(model, batch, precision, threads, with_onnx=with_onnx)


def _onnx_workloads(options: argparse.Namespace) -> list[tuple[str, int, Workload]]:
    """Each model on its own sample call, which counts as one sample."""
    try:
        if options.set == "deployed":
            files = map(onnx_files.deployed, options.models or onnx_files.DEPLOYED)
        else:
            files = (onnx_files.exported(options.zoo, name) for name in options.models or onnx_files.HUB)
        return [
            (file.parent.name, 1, onnx_files.sample_workload(file, options.precision, options.threads))
            for file in files
        ]
    except onnx_files.MissingModelError as error:
        raise SystemExit(f"error: {error}") from error


def _tolerance(model_set: str, model: str) -> float:
    if model == onnx_files.DYNAMIC_INT8:
        return INT8_TOLERANCE
    return TOLERANCE if model_set == "standard" else TRAINED_TOLERANCE


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.race",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--set", choices=("standard", "deployed", "hub"), default="standard", help="which models race")
    add(
        "--models", nargs="+", help="names in Gluon's vision zoo, mlp or minilm; or folders of the other sets"
    )
    add("--batches", nargs="+", type=positive, help="batch sizes; else 1 and 16, or 8 for minilm")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="who races")
    add("--precision", choices=get_args(Precision), default="f32", help="int8 uses each one's own quantizer")
    add("--rounds", type=positive, default=runner.ROUNDS, help="turns for each engine")
    add("--threads", type=positive, default=machine.usable_cpus(), help="threads for each engine")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    onnx_files.add_zoo_option(parser)
    options = parser.parse_args()
    if options.set != "standard" and options.batches:
        parser.error("--batches is for the standard set")
    if options.precision == "bf16":
        if not machine.has_bf16():
            parser.error("this CPU has no bf16 instructions")
        options.engines = [name for name in options.engines if name in (OURS, "openvino")]
    return options


if __name__ == "__main__":
    sys.exit(main())
