"""The steps from a float graph to its recipe."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dnnlfuse.errors import Error
from dnnlfuse.graph import Graph, Node, Origin, TensorType, Value
from dnnlfuse.graph.operators.quantized import covering
from dnnlfuse.graph.queries import is_layer
from dnnlfuse.passes.pipeline import layers_spared_in_float
from dnnlfuse.quantization import calibration
from dnnlfuse.quantization.block_rounding import objection_to_blocks, round_in_blocks, weight_places
from dnnlfuse.quantization.bodies import BodyBatches, as_model_graph, bodies_of, nodes_within
from dnnlfuse.quantization.collector import collect_ranges
from dnnlfuse.quantization.encoding import Encoding
from dnnlfuse.quantization.fragile import fragile_layers
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.options import Options
from dnnlfuse.quantization.placement import Placement, Placer, objection_to_weights
from dnnlfuse.quantization.preparation import prepare, prepare_without_types, with_batch_norms_as_layers
from dnnlfuse.quantization.recipe import Recipe
from dnnlfuse.quantization.rounding import round_weight

_EXCLUDED = "it is excluded"
_TOO_SMALL = "it is too small for int8 to pay, and quantize_mode='full' would take it"
_SPARED = "in float it merges with its neighbours, which spares more time than int8 would"
_UNREACHED = "it lies in a branch or a loop that no calibration data reaches"
_ENCLOSED = "it lies inside an operator that an MXNet symbol can hold only as a whole"
_MAY_HOLD_WEIGHTS = ("matmul_with_vectors", "rnn", "stacked_rnn")


def recipe_for(graph: Graph, types: Sequence[TensorType], observer: Observer, options: Options) -> Recipe:
    graph = prepare(graph, types, observer)
    left_out = fragile_layers(graph, observer)
    if options.mode != "weights":
        left_out |= dict.fromkeys(layers_spared_in_float(graph, observer.settings.backend), _SPARED)
    left_out |= dict.fromkeys(options.excluded, _EXCLUDED)
    placer, placement = _placed(graph, left_out, observer, options)
    graph, encodings = placer.graph, _encodings(placer, placement, observer, options)

    reasons = {
        node: _objection(placer, node, options)
        for node in graph.nodes
        if weight_places(node) and node not in placement.layers
    }
    alone = [node for node, reason in reasons.items() if not reason]
    layers = [*placement.layers, *filter(is_layer, alone)]
    moments = calibration.measure_inputs(observer, graph, layers) if observer.batches.pieces else {}
    weights, blocks = {}, {}
    for node in observer.progress(
        [*placement.layers, *alone], "Rounding weights", len(placement.layers) + len(alone)
    ):
        if node in reasons:
            blocks[node] = round_in_blocks(node, options.weight_bits, moments.pop(node, None))
        else:
            per_channel, encoding = (
                node.op != "fc" or options.fc_per_channel,
                encodings and encodings[node.operands[0]],
            )
            weights[node] = round_weight(node, moments.pop(node, None), per_channel, encoding or None)

    bodies, in_bodies = _recipes_of_bodies(graph, observer, options)
    in_float = {node: reason for node, reason in reasons.items() if reason} | in_bodies
    return Recipe(graph, placer.place, observer, weights, encodings, options.dtype, blocks, in_float, bodies)


def recipe_without_types(graph: Graph, observer: Observer, options: Options) -> Recipe:
    """Each weight gets its nearest codes, in every branch and loop too. Ranges are measured at each call."""
    graph = prepare_without_types(graph, observer.settings.backend)
    left_out = fragile_layers(graph, observer) | dict.fromkeys(options.excluded, _EXCLUDED)
    weights, blocks, reasons, bodies = {}, {}, dict[Node, str](), dict[Node, dict[str, Recipe]]()
    for node in observer.progress(graph.nodes, "Rounding weights", len(graph.nodes)):
        if node.op == "enclosed":
            reasons |= dict.fromkeys(_stored_layers(node.attrs["body"]), _ENCLOSED)
            continue
        if weight_places(node):
            in_int8 = is_layer(node) and options.mode != "weights"
            objection = objection_to_weights(node.operands[1:]) if in_int8 else objection_to_blocks(node)
            if reason := next(filter(None, map(left_out.get, node.origins)), objection):
                reasons[node] = reason
            elif in_int8:
                weights[node] = round_weight(node, None, node.op != "fc" or options.fc_per_channel)
            else:
                blocks[node] = round_in_blocks(node, options.weight_bits)
        for key, body in bodies_of(node).items():
            with contextlib.suppress(Error):  # A branch that is never taken need not fit its constants.
                bodies.setdefault(node, {})[key] = recipe_without_types(body, observer, options)
    return Recipe(
        graph, lambda _: Placement(), observer, weights, None, options.dtype, blocks, reasons, bodies
    )


def _objection(placer: Placer, node: Node, options: Options) -> str | None:
    """To rounding its weights alone."""
    if is_layer(node) and options.mode != "weights":
        return placer.objection(node) or _TOO_SMALL
    return placer.reason_to_leave_out(node) or objection_to_blocks(node)


def _placed(
    graph: Graph, left_out: Mapping[Origin, str], observer: Observer, options: Options
) -> tuple[Placer, Placement]:
    """With the graph's channels evened out, as far as the calibration mode needs that."""
    placer_for = functools.partial(Placer, backend=observer.settings.backend, left_out=left_out)

    def placed(placer: Placer) -> tuple[Placer, Placement]:
        layers = [] if options.mode == "weights" else placer.candidates()
        return placer, placer.place(placer.worthwhile(layers) if options.mode == "smart" else layers)

    if options.mode != "weights":
        graph = with_batch_norms_as_layers(placer_for(graph))
    placer, placement = placed(placer_for(graph))
    # A collector must see the tensors that its author knows.
    if not (observer.batches.pieces and placement.layers) or options.calib_mode == "custom":
        return placer, placement
    by_channel = options.calib_mode == "mse"
    one_scale = {
        x for group in placement.groups if group.otherwise_read or not by_channel for x in group.used
    }
    graph = calibration.equalized(observer, graph, placement, one_scale)
    placer, placement = placed(placer_for(graph))
    if by_channel:
        return placed(placer_for(graph, float_tensors=calibration.uneven_streams(observer, graph, placement)))
    return placed(placer_for(calibration.smoothed(observer, graph, placement)))


def _encodings(
    placer: Placer, placement: Placement, observer: Observer, options: Options
) -> dict[Value, Encoding] | None:
    if not (observer.batches.pieces and placement.layers) or options.calib_mode == "none":
        return None
    if options.calib_mode == "mse":
        return calibration.encode_channels(observer, placer, placement, options.dtype)
    if options.calib_mode == "custom":
        ranges = collect_ranges(observer, placer.graph, placement, options.collector)
    else:
        symmetric = options.dtype == "int8"
        ranges = calibration.measure_ranges(observer, placer.graph, placement, options.calib_mode, symmetric)
    return {
        x: Encoding(*covering(*bounds, options.dtype))
        for group, bounds in ranges.items()
        for x in group.values
    }


def _recipes_of_bodies(
    graph: Graph, observer: Observer, options: Options
) -> tuple[dict[Node, dict[str, Recipe]], dict[Node, str]]:
    """Also gives the layers of the bodies that have none, with the reason."""
    recipes: dict[Node, dict[str, Recipe]] = {}
    in_float: dict[Node, str] = {}
    for node in graph.nodes:
        for key, body in bodies_of(node).items():
            if node.op == "enclosed":
                in_float |= dict.fromkeys(_stored_layers(body), _ENCLOSED)
            elif any(map(_may_have_weights, nodes_within(body))):
                batches = BodyBatches(observer, graph, node, key)
                batches.fill(body, None, None)
                if batches.pieces:
                    inner, typed = replace(observer, batches=batches), as_model_graph(body, batches.types)
                    recipes.setdefault(node, {})[key] = recipe_for(typed, batches.types, inner, options)
                else:
                    in_float |= dict.fromkeys(_stored_layers(body), _UNREACHED)
    return recipes, in_float


def _stored_layers(body: Graph) -> list[Node]:
    layers = filter(_may_have_weights, nodes_within(body))
    return [layer for layer in layers if any(x.constant for x in layer.operands)]


def _may_have_weights(node: Node) -> bool:
    """As far as one can tell without types."""
    return is_layer(node) or node.op in _MAY_HOLD_WEIGHTS
