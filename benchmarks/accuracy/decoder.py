"""SmolLM2 with quantized weights, against the float model's next-token distributions on real text."""

import sys
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from rich.table import Table

import dnnlfuse
from benchmarks import machine, onnx_files
from benchmarks.accuracy.fidelity import mean_divergence
from benchmarks.engines.onnxruntime import OnnxRuntimeEngine
from benchmarks.report import plain_table
from benchmarks.workload import Feeds, Workload
from testkit.models.sentences import sentences, tokenizer_of

_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TOKENS, _PASSAGES = 128, 8  # In each half: one to calibrate on, and one to test on.


def measure(zoo: Path) -> dict[str, dict[str, float]]:
    file = onnx_files.exported(zoo, "smollm2")
    calls = _passages(onnx_files.empty_cache(file))
    calibration, test = calls[:_PASSAGES], calls[_PASSAGES:]
    expected, results = _in_onnx_runtime(file, test), {}
    for name in ("smollm2-ort-q4", "smollm2-ort-int8"):
        theirs = onnx_files.exported(zoo, name)
        divergence = mean_divergence(_in_onnx_runtime(theirs, test), expected)
        results[f"{name}, in ONNX Runtime"] = {"mean KL": divergence, "file MB": theirs.stat().st_size / 1e6}
    warnings.simplefilter("ignore")
    model = dnnlfuse.load(file)
    for bits, data in ((4, calibration), (4, None), (8, None)):
        label, start = f"dnnlfuse, {bits} bits, {'with' if data else 'no'} data", time.perf_counter()
        print(f"Quantizing: {label}", file=sys.stderr)
        small = dnnlfuse.quantize_net(model, quantize_mode="weights", weight_bits=bits, calib_data=data)
        seconds, found = time.perf_counter() - start, np.concatenate([small.run(feeds)[0] for feeds in test])
        with tempfile.TemporaryDirectory() as folder:
            small.save(saved := Path(folder, "small.dnnlfuse"))
            size = saved.stat().st_size / 1e6
        results[label] = {"mean KL": mean_divergence(found, expected), "file MB": size, "seconds": seconds}
    return results


def table_of(results: Mapping[str, Mapping[str, float]], cpu: str) -> Table:
    table, columns = (
        plain_table(f"SmolLM2 against its float form, on {cpu}", ""),
        ("mean KL", "file MB", "seconds"),
    )
    for heading in ("form", *columns):
        table.add_column(heading, justify="left" if heading == "form" else "right", no_wrap=True)
    for label, figures in results.items():
        table.add_row(label, *(f"{figures[column]:.3g}" if column in figures else "" for column in columns))
    return table


def _passages(cache: Feeds) -> list[Feeds]:
    ids = list(tokenizer_of(_REPOSITORY).encode(" ".join(sentences())).ids)[: 2 * _PASSAGES * _TOKENS]
    common = {
        "attention_mask": np.ones((1, _TOKENS), np.int64),
        "position_ids": np.arange(_TOKENS)[None],
        **cache,
    }
    return [{"input_ids": row, **common} for row in np.array(ids, np.int64).reshape(-1, 1, _TOKENS)]


def _in_onnx_runtime(file: Path, calls: Sequence[Feeds]) -> np.ndarray:
    engine = OnnxRuntimeEngine(Workload({}, machine.usable_cpus(), onnx_file=file))
    return np.concatenate([engine.run(feeds)[0] for feeds in calls])
