"""`dnnlfuse demo`: what fuses in a ResNet, what that and int8 gain, and how close the answer stays."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping

import numpy as np

from dnnlfuse.cli.resnet import IMAGE_SHAPE, SeededResNet
from dnnlfuse.graph import Array
from dnnlfuse.loading import load
from dnnlfuse.model import Model
from dnnlfuse.quantization import quantize_net
from dnnlfuse.reports.table import render_table

_ROUNDS, _CALLS_A_ROUND = 5, 7
_CALIBRATION_IMAGES = 8


def demo() -> None:
    network = SeededResNet()
    images = np.random.default_rng(1).standard_normal((1 + _CALIBRATION_IMAGES, *IMAGE_SHAPE), np.float32)
    image, others = images[:1], images[1:]
    fused = load(network.symbol, network.params, backend="ONEDNN")
    print("ResNet-18 with seeded weights, one 224 x 224 image.\n")
    print(fused.explain({"data": image.shape}), end="\n\n")

    print(f"Quantizing to int8 on {len(others)} other images.", flush=True)
    int8 = quantize_net(fused, calib_data=others)
    assert int8.quantization_report
    print(int8.quantization_report.summary(), end="\n\n")

    models = {"unfused": fused.optimize_for("NONE"), "fused": fused, "int8": int8}
    expected = fused.optimize_for("REFERENCE")(image)
    seconds = _best_times(models, image)
    rows = [
        (
            name,
            f"{seconds[name] * 1e3:.2f}",
            f"{seconds['unfused'] / seconds[name]:.2f}",
            f"{np.abs(model(image) - expected).max() / np.abs(expected).max():.1e}",
        )
        for name, model in models.items()
    ]
    print(render_table(["model", "ms a call", "speed-up", "error against the NumPy reference"], rows))


def _best_times(models: Mapping[str, Model], image: Array) -> dict[str, float]:
    """The models take turns. Noise only adds time, so each keeps its best round."""
    rounds = [{name: _median_time(model, image) for name, model in models.items()} for _ in range(_ROUNDS)]
    return {name: min(times[name] for times in rounds) for name in models}


def _median_time(model: Model, image: Array) -> float:
    times = []
    for _ in range(_CALLS_A_ROUND):
        start = time.perf_counter()
        model(image)
        times.append(time.perf_counter() - start)
    return statistics.median(times)
