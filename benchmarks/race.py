"""Race dnnlfuse against fused MXNet, ONNX Runtime and OpenVINO: `python -m benchmarks.race`."""

import argparse
import sys
from pathlib import Path
from typing import get_args

from benchmarks import machine, runner
from benchmarks.agreement import disagreements
from benchmarks.engines.registry import ENGINES
from benchmarks.models import minilm_workload, zoo_workload
from benchmarks.options import positive
from benchmarks.peak import operations_and_peak
from benchmarks.report import OURS, Report, Row, print_table
from benchmarks.workload import Precision
from testkit.models import zoo
from testkit.models.sentences import MINILM

DEFAULT_MODELS = ["resnet50_v1", "resnet18_v1", "mobilenetv2_1.0", zoo.MLP]


def main() -> int:
    """Return 1 if float answers disagree, and otherwise 0."""
    options = _parse_options()
    engines = {name: ENGINES[name] for name in options.engines}
    with_onnx = not all(engine.reads_checkpoints for engine in engines.values())

    rows, peaks, failures = [], [], []
    for model, batch in _rows(options):
        label = f"{model}, batch {batch}"
        print(f"Racing {label}", file=sys.stderr)  # A plain line: a spinner would compete for the cores.
        if model == MINILM:
            workload = minilm_workload(batch, options.precision, options.threads)
        else:
            workload = zoo_workload(model, batch, options.precision, options.threads, with_onnx=with_onnx)
        racing = {name: engine for name, engine in engines.items() if workload.checkpoint or name != "mxnet"}
        results = runner.race(racing, workload, options.rounds)
        times = {name: result.milliseconds for name, result in results.items()}
        operations, peak = operations_and_peak(workload)
        rows.append(Row(model, batch, times, operations))
        peaks.append(peak)
        if options.precision == "f32":
            answers = {name: result.outputs for name, result in results.items()}
            failures += [f"{label}: {disagreement}" for disagreement in disagreements(answers)]

    report = Report(machine.cpu_name(), options.threads, options.precision, options.rounds, rows, max(peaks))
    print_table(report.to_table())
    if options.json:
        options.json.write_text(report.to_json() + "\n")
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0


def _rows(options: argparse.Namespace) -> list[tuple[str, int]]:
    models = options.models or DEFAULT_MODELS + [MINILM] * (options.precision == "f32")
    return [
        (model, batch)
        for model in models
        for batch in options.batches or ([1, 8] if model == MINILM else [1, 16])
    ]


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.race",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--models", nargs="+", help="names in Gluon's vision zoo, mlp or minilm")
    add("--batches", nargs="+", type=positive, help="batch sizes; else 1 and 16, or 8 for minilm")
    add("--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="who races")
    add("--precision", choices=get_args(Precision), default="f32", help="int8 uses each one's own quantizer")
    add("--rounds", type=positive, default=runner.ROUNDS, help="turns for each engine")
    add("--threads", type=positive, default=machine.usable_cpus(), help="threads for each engine")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if options.precision == "bf16":
        if not machine.has_bf16():
            parser.error("this CPU has no bf16 instructions")
        options.engines = [name for name in options.engines if name in (OURS, "openvino")]
    return options


if __name__ == "__main__":
    sys.exit(main())
