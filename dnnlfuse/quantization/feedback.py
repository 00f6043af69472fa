"""Measuring what quantization cost, and returning layers to float until that is small enough."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Collection, Mapping

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Graph, Node
from dnnlfuse.graph.queries import products_in
from dnnlfuse.model import Model
from dnnlfuse.quantization.calibration_pass import CalibrationPass
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.statistics import Deviation

_MOST_PUT_BACK = 8  # Each try plans the model and runs it on all the data.

Loss = Callable[[Collection[Node]], float]
"""Of the model in which just these layers are quantized."""


def output_errors(observer: Observer, original: Model, quantized: Graph) -> list[float]:
    """The relative L2 error of each output, on the calibration data."""
    count = len(quantized.outputs) if observer.batches.pieces else 0
    deviations = [Deviation() for _ in range(count)]
    pairs = [(index, count + index) for index in range(count)]
    models = [Model(quantized, observer.settings), original]
    observer.run_pass(CalibrationPass(models, dict(zip(deviations, pairs, strict=True))))
    return [deviation.relative_error() for deviation in deviations]


def with_margin(max_error: float, samples: int) -> float:
    """The error on the data that chose the ranges is too low, and the more so the less there is."""
    return max_error / (1 + 1 / math.sqrt(max(samples, 1)))


def layers_to_float(observer: Observer, harms: Mapping[Node, float], loss: Loss, target: float) -> list[Node]:
    """Few and cheap layers without which `loss` meets the target. `harms` is what each adds to it alone."""
    if not (layers := list(harms)):
        raise unreachable(target, loss([]))

    @functools.cache
    def meets_target(in_float: frozenset[Node]) -> bool:
        return loss([layer for layer in layers if layer not in in_float]) <= target

    usual_cost = sum(map(products_in, layers)) / len(layers) or 1
    # Returning a layer to float costs one for being a layer, and more for being a slow one.
    ranked = sorted(layers, key=lambda layer: -(harms[layer] ** 2) / (1 + products_in(layer) / usual_cost))
    count = bisect.bisect(
        range(len(ranked)), False, lo=1, key=lambda at: meets_target(frozenset(ranked[:at]))
    )
    if not meets_target(chosen := frozenset(ranked[:count])):
        raise unreachable(target, loss([]))
    hopeful = [layer for layer in ranked[: count - 1] if harms[layer] <= target]
    dearest = sorted(hopeful, key=products_in, reverse=True)[:_MOST_PUT_BACK]
    for layer in observer.progress(dearest, "Keeping more in int8", len(dearest)):
        if meets_target(chosen - {layer}):
            chosen -= {layer}
    return [layer for layer in layers if layer in chosen]


def unreachable(max_error: float, least: float) -> InputError:
    return InputError(
        f"max_error={max_error:.3g} cannot be met: with every layer in float the error is {least:.3g}"
    )
