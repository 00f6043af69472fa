"""From a float model to a quantized one, with a report of what that cost."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from dnnlfuse.errors import some_of, warn
from dnnlfuse.graph import Graph, Node, TensorType
from dnnlfuse.model import Model
from dnnlfuse.quantization import feedback, impact
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.options import Options
from dnnlfuse.quantization.payoff import not_worth_their_harm
from dnnlfuse.quantization.planning import recipe_for, recipe_without_types
from dnnlfuse.quantization.recipe import Recipe
from dnnlfuse.reports.quantization import LayerRecord, QuantizationReport

_ALARMING_ERROR = 0.05
_NO_GAIN = "int8 would put an output over 2% off, and would gain little speed"
_MOST_BLAMED, _BLAMED_SHARE = 5, 0.5
_MOST_METRIC_CALLS = 64  # To rank the layers.
_RETURNED = "it was returned to float to meet max_error"


def quantize(graph: Graph, types: Sequence[TensorType] | None, observer: Observer, options: Options) -> Model:
    """Without the inputs' `types`, every layer is rounded as it stands."""
    recipe = (
        recipe_without_types(graph, observer, options)
        if types is None
        else recipe_for(graph, types, observer, options)
    )
    chosen, original = set(recipe.candidates), Model(graph, observer.settings)
    quantized = recipe.graph_with(chosen)
    errors = feedback.output_errors(observer, original, quantized)
    target = _target(observer, options)
    own = impact.own_errors(recipe) if errors and chosen else {}
    is_alarming = max(errors, default=0) > _ALARMING_ERROR
    is_thorough = is_alarming or (target is not None and max(errors, default=0) > target)
    impacts = impact.impacts(recipe, own, is_thorough) if own else {}

    returned, reasons = [], {}
    if target is not None and options.metric:
        returned = _to_meet_metric(recipe, own, options, target)
    elif target is not None and max(errors) > target:
        returned = _to_meet_error(recipe, original, impacts, target)
    elif is_alarming and options.mode != "weights" and not _gives_indices(recipe.graph):
        reasons = dict.fromkeys(not_worth_their_harm(impacts), _NO_GAIN)
    if reasons := reasons | dict.fromkeys(returned, _RETURNED):
        quantized = recipe.graph_with(chosen := chosen.difference(reasons))
        errors = feedback.output_errors(observer, original, quantized)

    report = QuantizationReport(
        list(_records(recipe, reasons, own, impacts)),
        dict(zip((output.name for output in graph.outputs), errors, strict=False)),
        [layer.name for layer in returned],
    )
    observer.logger.info(report.summary())
    if not chosen:
        warn(f"no layer was quantized, so the model still computes in float: {_why_none(report)}.")
    elif target is None and max(errors, default=0) > _ALARMING_ERROR:
        warn(_alarm(report))
    return Model(quantized, observer.settings, report)


def _gives_indices(graph: Graph) -> bool:
    """Those jump at any small change, so their error does not tell which layers matter."""
    return any(value.known_type and value.dtype.kind != "f" for _, value in graph.outputs)


def _target(observer: Observer, options: Options) -> float | None:
    if options.max_error is None or options.metric:
        return options.max_error
    return feedback.with_margin(options.max_error, observer.batches.samples)


def _to_meet_error(
    recipe: Recipe, original: Model, impacts: Mapping[Node, float], target: float
) -> list[Node]:
    def loss(chosen: Collection[Node]) -> float:
        # On little data some layers' errors cancel by chance, and a search would find those.
        expected = math.hypot(*(impacts[layer] for layer in chosen))
        if expected > target:
            return expected
        return max(feedback.output_errors(recipe.observer, original, recipe.graph_with(set(chosen))))

    harms = {layer: impacts[layer] for layer in recipe.candidates}
    return feedback.layers_to_float(recipe.observer, harms, loss, target)


def _to_meet_metric(recipe: Recipe, own: Mapping[Node, float], options: Options, target: float) -> list[Node]:
    def loss(chosen: Collection[Node]) -> float:
        assert options.metric
        return float(options.metric(Model(recipe.graph_with(set(chosen)), recipe.observer.settings)))

    if loss(layers := recipe.candidates) <= target:
        return []
    if not (least := loss([])) <= target:
        raise feedback.unreachable(target, least)
    harms = impact.apportioned(
        layers, lambda sets: [abs(loss(chosen) - least) for chosen in sets], _MOST_METRIC_CALLS, own
    )
    return feedback.layers_to_float(recipe.observer, {layer: harms[layer] for layer in layers}, loss, target)


def _records(
    recipe: Recipe, given_up: Mapping[Node, str], own: Mapping[Node, float], impacts: Mapping[Node, float]
) -> Iterator[LayerRecord]:
    for node in dict.fromkeys([*recipe.graph.nodes, *recipe.reasons]):
        name, op = node.name, node.op.removesuffix("_or_slice")
        record = LayerRecord(name, op, "f32", error=own.get(node), output_error=impacts.get(node))
        if reason := given_up.get(node) or recipe.reasons.get(node):
            yield replace(record, reason=reason)
        elif node in recipe.weights:
            record = replace(record, precision="int8", input_dtype=recipe.dtype)
            codes = recipe.encodings[node.operands[0]] if recipe.encodings else None
            yield (
                replace(record, input_scale=codes.scale, input_zero_point=codes.zero_point)
                if codes
                else record
            )
        elif node in recipe.blocks:
            bits = max(weight.bits for weight in recipe.blocks[node].values())
            yield replace(record, precision=f"{bits}-bit weights")
        for body in recipe.bodies.get(node, {}).values():
            yield from _records(body, given_up, own, impacts)


def _why_none(report: QuantizationReport) -> str:
    if report.returned_to_float:
        return "max_error is met only with every layer in float"
    causes = defaultdict(list)
    for layer in report.layers:
        causes[layer.reason].append(layer.name)
    return "; ".join(f"{some_of(names)}: {cause}" for cause, names in causes.items()) or (
        "it has no convolution and no product with a stored matrix"
    )


def _alarm(report: QuantizationReport) -> str:
    output, error = max(report.output_errors.items(), key=lambda item: item[1])
    ranked = [(layer.name, layer.output_error or 0) for layer in report.ranked() if layer.precision != "f32"]
    left, blamed = _BLAMED_SHARE * sum(share**2 for _, share in ranked), list[str]()
    for name, share in ranked[:_MOST_BLAMED]:
        if left > 0 or not blamed:
            blamed.append(f"{name!r} ({share:.1%})")
            left -= share**2
    return (
        f"once quantized, output {output!r} is {error:.1%} off on the calibration data. The layers that "
        f"cause most of that are {', '.join(blamed)}. Pass max_error=0.03, or the error that you accept, "
        "to keep such layers in float."
    )
