"""Deployed models, quantized on their calibration calls and judged on their test calls."""

import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import geometric_mean, median

import numpy as np
from rich.table import Table

from benchmarks import machine, onnx_files, runner
from benchmarks.accuracy.fidelity import worst_output_error
from benchmarks.engines.base import Engine, UnreadableModelError
from benchmarks.engines.onnxruntime import OnnxRuntimeEngine
from benchmarks.report import OURS, plain_table
from benchmarks.workload import Feeds, Workload

MAX_ERROR = 0.03
_PEERS = ("onnxruntime", "openvino")
_RATIO = "over the better peer's"
_CALLS_A_TURN, _TURNS = 15, 12

Figures = dict[str, float]


def measure(name: str, engines: Mapping[str, type[Engine]]) -> Figures:
    """Each peer has the least error of its variants."""
    file = onnx_files.deployed(name)
    workload = onnx_files.sample_workload(file, "int8", machine.usable_cpus())
    calls = onnx_files.recorded_calls(file, "test")
    workload = replace(workload, feeds=calls[0])
    expected = _in_own_process(_answers, OnnxRuntimeEngine, replace(workload, precision="f32"), calls)
    figures: Figures = {}
    for label, engine in engines.items():
        if (peer := label.split(",")[0]) not in (OURS, *_PEERS):
            continue
        print(f"Quantizing {name} with {label}", file=sys.stderr)
        try:
            error = worst_output_error(_in_own_process(_answers, engine, workload, calls), expected)
        except UnreadableModelError as failure:
            print(f"{label} is left out: {failure}", file=sys.stderr)
            continue
        figures[peer] = min(error, figures.get(peer, error))
    if OURS in figures:
        if errors := [figures[peer] for peer in _PEERS if peer in figures]:
            figures[_RATIO] = figures[OURS] / min(errors)
        figures |= _in_own_process(_with_max_error, workload, calls, expected)
    return figures


def table_of(results: Mapping[str, Figures], cpu: str) -> Table:
    ratios = [figures[_RATIO] for figures in results.values() if _RATIO in figures]
    verdict = f"Our error is {geometric_mean(ratios):.2f} of the better peer's." if ratios else ""
    table = plain_table(f"The worst output's error in int8, on {cpu}", verdict)
    columns = list(dict.fromkeys(column for figures in results.values() for column in figures))
    table.add_column("model", no_wrap=True)
    for column in columns:
        table.add_column(column, justify="right")
    for name, figures in results.items():
        table.add_row(name, *(f"{figures[column]:.3g}" if column in figures else "" for column in columns))
    return table


def _in_own_process(function, *arguments):
    with runner.own_process() as process:
        return process.submit(function, *arguments).result()


def _answers(engine_type: type[Engine], workload: Workload, calls: Sequence[Feeds]) -> list[list[np.ndarray]]:
    warnings.simplefilter("ignore")
    engine = engine_type(workload)
    return [list(map(np.array, engine.run(feeds))) for feeds in calls]


def _with_max_error(
    workload: Workload, calls: Sequence[Feeds], expected: Sequence[Sequence[np.ndarray]]
) -> Figures:
    import dnnlfuse

    model, start = dnnlfuse.load(workload.onnx_file, threads=workload.threads), time.perf_counter()
    bounded = dnnlfuse.quantize_net(model, calib_data=workload.calibration, max_error=MAX_ERROR)
    seconds, turns = time.perf_counter() - start, [[], []]
    for _ in range(_TURNS):
        for each, times in zip((model, bounded), turns, strict=True):
            times.append(median(_seconds(each, calls[0]) for _ in range(_CALLS_A_TURN)))
    layers = bounded.quantization_report.layers
    return {
        f"with max_error={MAX_ERROR}": worst_output_error(list(map(bounded.run, calls)), expected),
        "share of layers quantized": sum(layer.precision != "f32" for layer in layers) / len(layers),
        "seconds to quantize": seconds,
        "lead over float": min(turns[0]) / min(turns[1]),
    }


def _seconds(model, feeds: Feeds) -> float:
    start = time.perf_counter()
    model.run(feeds)
    return time.perf_counter() - start
