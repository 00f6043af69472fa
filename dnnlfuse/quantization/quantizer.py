"""The steps from a float model to an int8 one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from dnnlfuse.errors import some_of, warn
from dnnlfuse.graph import Graph, Node, Origin, TensorType
from dnnlfuse.graph.queries import is_layer
from dnnlfuse.model import Model
from dnnlfuse.quantization import calibration, feedback
from dnnlfuse.quantization.collector import collect_ranges
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.placement import Placement, Placer
from dnnlfuse.quantization.preparation import prepare
from dnnlfuse.quantization.recipe import Recipe
from dnnlfuse.quantization.rounding import round_weight
from dnnlfuse.reports.quantization import QuantizationReport


@dataclass(frozen=True)
class Options:
    dtype: str
    every_layer: bool
    fc_per_channel: bool
    excluded: frozenset[Origin]
    calib_mode: str
    collector: Any
    max_error: float | None
    metric: Callable[[Model], float] | None


def quantize(graph: Graph, types: Sequence[TensorType], observer: Observer, options: Options) -> Model:
    recipe = _calibrate(prepare(graph, types, observer, options.excluded), observer, options)
    original = Model(graph, observer.settings)
    returned = [] if options.max_error is None else _layers_to_float(recipe, original, observer, options)
    int8 = [layer for layer in recipe.weights if layer not in returned]
    if not int8:
        warn(f"no layer was quantized, so the model still computes in float: {_why_none(recipe, returned)}.")
    quantized = recipe.graph_with(int8)
    errors = feedback.output_errors(observer, original, quantized)
    report = QuantizationReport(
        feedback.layer_records(observer, recipe, set(int8)),
        dict(zip((output.name for output in graph.outputs), errors, strict=False)),
        [layer.name for layer in returned],
    )
    observer.logger.info(report.summary())
    return Model(quantized, observer.settings, report)


def _why_none(recipe: Recipe, returned: Collection[Node]) -> str:
    if returned:
        return "max_error is met only with every layer in float"
    causes = defaultdict(list)
    for node in recipe.placer.graph.nodes:
        if is_layer(node):
            too_small = "it is too small for int8 to pay, and quantize_mode='full' would take it"
            causes[recipe.placer.objection(node) or too_small].append(node.name)
    return "; ".join(f"{some_of(names)}: {cause}" for cause, names in causes.items()) or (
        "it has no convolution and no product with a stored matrix, outside any branch or loop"
    )


def _place(graph: Graph, observer: Observer, options: Options) -> tuple[Placer, Placement]:
    placer = Placer(graph, observer.settings.backend, options.excluded)
    layers = placer.candidates()
    return placer, placer.place(layers if options.every_layer else placer.worthwhile(layers))


def _calibrate(graph: Graph, observer: Observer, options: Options) -> Recipe:
    placer, placement = _place(graph, observer, options)
    has_data = bool(observer.batches.pieces and placement.layers)
    if has_data and options.calib_mode != "custom":  # A collector must see the tensors that its author knows.
        for even_out in (calibration.equalized, calibration.smoothed):
            graph = even_out(observer, graph, placement)
            placer, placement = _place(graph, observer, options)
    if not has_data or options.calib_mode == "none":
        ranges = None
    elif options.calib_mode == "custom":
        ranges = collect_ranges(observer, graph, placement, options.collector)
    else:
        ranges = calibration.measure_ranges(
            observer, graph, placement, options.calib_mode, options.dtype == "int8"
        )
    moments = calibration.measure_inputs(observer, graph, placement.layers) if has_data else {}
    weights = {
        layer: round_weight(layer, moments.pop(layer, None), layer.op != "fc" or options.fc_per_channel)
        for layer in observer.progress(placement.layers, "Rounding weights", len(placement.layers))
    }
    return Recipe(placer, weights, ranges, options.dtype)


def _layers_to_float(recipe: Recipe, original: Model, observer: Observer, options: Options) -> list[Node]:
    def loss(int8: Collection[Node], pieces: int | None = None) -> float:
        graph = recipe.graph_with(int8)
        if options.metric:
            return float(options.metric(Model(graph, observer.settings)))
        return max(feedback.output_errors(observer, original, graph, pieces))

    def quick_loss(int8: Collection[Node]) -> float:
        return loss(int8, feedback.SAMPLE_PIECES)

    assert options.max_error is not None
    return feedback.layers_to_float(observer, list(recipe.weights), loss, quick_loss, options.max_error)
