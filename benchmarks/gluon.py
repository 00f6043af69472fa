"""Race one Gluon script on MXNet's own backend and on ours: `python -m benchmarks.gluon`."""

import argparse
import importlib
import os
import sys
import warnings
from pathlib import Path

import numpy as np

from benchmarks import machine, runner
from benchmarks.agreement import disagreements
from benchmarks.models import zoo_workload
from benchmarks.report import OURS, Report, Row, print_table
from benchmarks.workload import Feeds, Workload
from testkit.models import zoo
from testkit.mxnet.shim import import_mxnet

MODELS = ["resnet50_v1", "mobilenetv2_1.0", zoo.MLP]
PRECISIONS = ["f32", "int8"]


class Script:
    """What a user of MXNet 1.9 writes for speed. It takes its backend's name from the environment."""

    reads_checkpoints = True
    backend = "MKLDNN"

    def __init__(self, workload: Workload) -> None:
        os.environ["MXNET_SUBGRAPH_BACKEND"] = self.backend
        os.environ["MXNET_SUBGRAPH_VERBOSE"] = "0"
        os.environ["OMP_NUM_THREADS"] = str(workload.threads)  # By default MXNet takes half the cores.
        os.environ.setdefault("MXNET_ENGINE_TYPE", "NaiveEngine")  # MXNet's fastest, for one call at a time.
        warnings.filterwarnings("ignore", "Cannot decide type")  # Said of every imported checkpoint's input.
        mx = self._import_mxnet()

        files = zoo.symbol_file(workload.checkpoint), zoo.params_file(workload.checkpoint)
        net = mx.gluon.SymbolBlock.imports(str(files[0]), zoo.INPUT_NAME, str(files[1]))
        self._input = mx.nd.array(workload.feeds[zoo.INPUT_NAME])
        if workload.precision == "int8":
            batches = [[mx.nd.array(batch[zoo.INPUT_NAME])] for batch in workload.calibration]
            net = mx.contrib.quantization.quantize_net_v2(
                net, quantize_granularity="channel-wise", calib_mode="naive", calib_data=batches
            )
            net.hybridize(static_alloc=True, static_shape=True)
        else:
            backend = os.environ["MXNET_SUBGRAPH_BACKEND"]
            net.optimize_for(self._input, backend=backend, static_alloc=True, static_shape=True)
        self._net = net

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        self._input[:] = feeds[zoo.INPUT_NAME]
        return [self._net(self._input).asnumpy()]

    def _import_mxnet(self):
        return import_mxnet()


class ScriptOnOurBackend(Script):
    backend = "DNNLFUSE"

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.run(workload.feeds)
        if not importlib.import_module("dnnlfuse.mxnet").model_of(self._net):
            raise RuntimeError("the graph was handed back, so this would race MXNet against itself")

    def _import_mxnet(self):
        importlib.import_module("dnnlfuse.mxnet")
        return importlib.import_module("mxnet")


def main() -> int:
    """Return 1 if float answers disagree, and otherwise 0."""
    options, threads = _parse_options(), machine.usable_cpus()
    reports, failures = [], []
    for precision in options.precisions:
        rows = []
        for model in options.models:
            for batch in options.batches:
                label = f"{model}, batch {batch}, {precision}"
                print(f"Racing {label}", file=sys.stderr)
                workload = zoo_workload(model, batch, precision, threads, with_onnx=False)
                results = runner.race({OURS: ScriptOnOurBackend, "mxnet": Script}, workload, options.rounds)
                rows.append(Row(model, batch, {name: each.milliseconds for name, each in results.items()}))
                if precision == "f32":
                    answers = {name: each.outputs for name, each in results.items()}
                    failures += [f"{label}: {disagreement}" for disagreement in disagreements(answers)]
        reports.append(Report(machine.cpu_name(), threads, precision, options.rounds, rows))
    for report in reports:
        print_table(report.to_table())
    if options.json:
        options.json.write_text(f"[{', '.join(report.to_json() for report in reports)}]\n")
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gluon",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--models", nargs="+", default=MODELS, help="names in Gluon's vision zoo, or mlp")
    add("--batches", nargs="+", type=int, default=[1, 16], help="batch sizes")
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="one table for each")
    add("--rounds", type=int, default=runner.ROUNDS, help="turns for each backend")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    if min(options.rounds, *options.batches) < 1:
        parser.error("--rounds and --batches take positive numbers")
    return options


if __name__ == "__main__":
    sys.exit(main())
