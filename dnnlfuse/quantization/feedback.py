"""Measuring what quantization cost, and returning layers to float until that is small enough."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Collection
from dataclasses import replace

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Builder, Graph, Node
from dnnlfuse.graph.operators.quantized import covering
from dnnlfuse.graph.queries import is_layer, products_in
from dnnlfuse.model import Model
from dnnlfuse.quantization.calibration_pass import CalibrationPass
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.recipe import Recipe
from dnnlfuse.quantization.statistics import Deviation
from dnnlfuse.reports.quantization import LayerRecord

# Each layer is judged on the first few pieces of the data; the whole model is judged on all of it.
SAMPLE_PIECES = 4

Loss = Callable[[Collection[Node]], float]
"""Of the model in which just these layers compute in int8."""


def output_errors(
    observer: Observer, original: Model, quantized: Graph, pieces: int | None = None
) -> list[float]:
    """The relative L2 error of each output, on the calibration data."""
    count = len(quantized.outputs) if observer.batches.pieces else 0
    deviations = [Deviation() for _ in range(count)]
    pairs = [(index, count + index) for index in range(count)]
    models = [Model(quantized, observer.settings), original]
    observer.run_pass(CalibrationPass(models, dict(zip(deviations, pairs, strict=True))), pieces=pieces)
    return [deviation.relative_error() for deviation in deviations]


def layer_records(observer: Observer, recipe: Recipe, int8: Collection[Node]) -> list[LayerRecord]:
    errors = _own_errors(observer, recipe) if observer.batches.pieces and recipe.weights else {}

    def record(layer: Node) -> LayerRecord:
        if layer not in int8:
            return LayerRecord(layer.name, layer.op, "f32", error=errors.get(layer))
        scale, zero_point = (
            covering(*recipe.ranges[layer.operands[0]], recipe.dtype) if recipe.ranges else (None, None)
        )
        return LayerRecord(layer.name, layer.op, "int8", recipe.dtype, scale, zero_point, errors.get(layer))

    return [record(node) for node in recipe.placer.graph.nodes if is_layer(node)]


def _own_errors(observer: Observer, recipe: Recipe) -> dict[Node, float]:
    """Beside each float layer runs its int8 twin on the same input, so no error is inherited."""
    graph, build, twins = recipe.placer.graph, Builder(), {}
    for node in graph.nodes:
        build.nodes.append(node)
        if node in recipe.weights:
            x = node.operands[0]
            twins[node] = recipe.int8_layer(build, node, recipe.through_codes(build, x, x))
    statistics = {Deviation(): (twin, layer.output) for layer, twin in twins.items()}
    observer.watch(replace(graph, nodes=tuple(build.nodes)), statistics, "Measuring errors", SAMPLE_PIECES)
    return {layer: deviation.relative_error() for layer, deviation in zip(twins, statistics, strict=True)}


def layers_to_float(
    observer: Observer, layers: list[Node], loss: Loss, quick_loss: Loss, target: float
) -> list[Node]:
    """Few and cheap layers without which `loss` meets the target. None of them could be left in int8."""

    @functools.cache
    def meets_target(in_float: frozenset[Node]) -> bool:
        return loss([layer for layer in layers if layer not in in_float]) <= target

    if meets_target(frozenset()):
        return []
    if not meets_target(frozenset(layers)):
        raise InputError(
            f"max_error={target} cannot be met: with every layer in float the error is {loss([]):.3g}"
        )
    baseline, usual_cost = quick_loss([]), sum(map(products_in, layers)) / len(layers)
    # Returning a layer to float costs one for being a layer, and more for being a slow one.
    worth = {
        layer: (quick_loss([layer]) - baseline) ** 2 / (1 + products_in(layer) / usual_cost)
        for layer in observer.progress(layers, "Finding the sensitive layers", len(layers))
    }
    ranked = sorted(layers, key=worth.__getitem__, reverse=True)
    count = bisect.bisect(
        range(len(ranked)), False, key=lambda count: meets_target(frozenset(ranked[:count]))
    )
    chosen, before = frozenset(ranked[:count]), None
    while chosen != before:  # Errors can cancel, so dropping one layer may free another that was tried.
        before = chosen
        dearest_first = sorted(filter(chosen.__contains__, ranked), key=products_in, reverse=True)
        for layer in observer.progress(dearest_first, "Keeping more in int8", len(chosen)):
            if meets_target(chosen - {layer}):
                chosen -= {layer}
    return [layer for layer in layers if layer in chosen]
