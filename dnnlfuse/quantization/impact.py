"""What each layer's rounding does to the model's outputs, while all other layers compute in float."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dnnlfuse.graph import Builder, Graph, Input, Node, Output, TensorType, Value
from dnnlfuse.graph.queries import products_in
from dnnlfuse.model import Model
from dnnlfuse.quantization.bodies import bodies_of
from dnnlfuse.quantization.calibration_pass import CalibrationPass
from dnnlfuse.quantization.recipe import Recipe, copied
from dnnlfuse.quantization.statistics import Deviation

# Each layer is judged on the first few pieces of the data; the whole model is judged on all of it.
SAMPLE_PIECES = 4

# For all trials together, in multiplications.
_BUDGET, _THOROUGH_BUDGET = 1e11, 5e11
_COST_OF_MOVING = 40
_FEWEST_TRIALS = 12

Trials = Callable[[Sequence[Sequence[Node]]], list[float]]
"""For each of some sets of layers, the error when just those are quantized."""


def own_errors(recipe: Recipe) -> dict[Node, float]:
    """Beside each float layer runs its quantized twin on the same input, so no error is inherited."""
    found: dict[Node, float] = {}
    for each in recipe.with_bodies():
        graph, build, twins = each.graph, Builder(), {}
        for node in graph.nodes:
            build.nodes.append(node)
            if node in each.weights or node in each.blocks:
                twins[node] = each.twin(build, node, node.inputs)[0]
        statistics = {Deviation(): (twin, layer.output) for layer, twin in twins.items()}
        each.observer.watch(
            replace(graph, nodes=tuple(build.nodes)), statistics, "Measuring errors", SAMPLE_PIECES
        )
        found |= {layer: seen.relative_error() for layer, seen in zip(twins, statistics, strict=True)}
    return found


def impacts(recipe: Recipe, own: Mapping[Node, float], is_thorough: bool) -> dict[Node, float]:
    """The relative error of the worst output. A large model gets fewer trials, on less data."""
    layers, observer = recipe.candidates, recipe.observer
    cost = sum(
        products_in(node) + _COST_OF_MOVING * node.output.type.size
        for each in recipe.with_bodies()
        for node in each.graph.nodes
    )
    runs = int((_THOROUGH_BUDGET if is_thorough else _BUDGET) / max(cost, 1))
    pieces = min(max(runs // len(layers), 1), 2 * SAMPLE_PIECES)
    model = Model(_with_switches(recipe, {layer: at for at, layer in enumerate(layers)}), observer.settings)
    count = len(model.output_names)

    def trials(sets: Sequence[Sequence[Node]]) -> list[float]:
        switches = [np.array([layer in chosen for layer in layers]) for chosen in map(set, [(), *sets])]
        deviations = [Deviation() for _ in range(count * len(sets))]
        pairs = [(count + at, at % count) for at in range(len(deviations))]
        trial = CalibrationPass([model], dict(zip(deviations, pairs, strict=True)), variants=switches)
        observer.run_pass(trial, "Ranking layers", pieces)
        errors = [seen.relative_error() for seen in deviations]
        return [max(errors[at : at + count]) for at in range(0, len(errors), count)]

    return apportioned(layers, trials, max(runs, _FEWEST_TRIALS), own)


def apportioned(
    layers: Sequence[Node], trials: Trials, most: int, own: Mapping[Node, float]
) -> dict[Node, float]:
    """With too few trials for each layer, runs of layers are tried together, and then the worst again.

    Independent errors add up in their squares. Within a run, each layer's share goes by its own error.
    """
    found: dict[Node, float] = {}

    def measure(sets: Sequence[Sequence[Node]]) -> None:
        for chosen, error in zip(sets, trials(sets), strict=True):
            shares = np.clip([own.get(layer, 1) for layer in chosen], 1e-12, 1)
            found.update(zip(chosen, (error * shares / np.linalg.norm(shares)).tolist(), strict=True))

    length = 1 if len(layers) <= most else math.ceil(2 * len(layers) / most)
    measure([layers[start : start + length] for start in range(0, len(layers), length)])
    if length > 1:
        measure([[layer] for layer in sorted(layers, key=found.__getitem__)[-(most // 2) :]])
    return found


def _with_switches(recipe: Recipe, numbers: Mapping[Node, int]) -> Graph:
    """One more input tells for each candidate whether its twin's result is used. So one plan serves all."""
    graph, build, new = recipe.graph, Builder(), dict[Value, Value]()
    switches = Value(TensorType((len(numbers),), np.dtype(bool)))
    for node in graph.nodes:
        inputs = [value and new.get(value, value) for value in node.inputs]
        if inner := recipe.bodies.get(node):
            bodies = {
                key: _with_switches(inner[key], numbers) if key in inner else _taking(body, Value())
                for key, body in bodies_of(node).items()
            }
            results = copied(build, replace(node, attrs={**node.attrs, **bodies}), [*inputs, switches])
        else:
            results = copied(build, node, inputs)
        if node in numbers:
            twins, build.origins = recipe.twin(build, node, inputs), ()
            switch = build("gather_or_slice", switches, build.constant(numbers[node]), axis=0)
            results = [
                build("where", switch, twin, result) for twin, result in zip(twins, results, strict=True)
            ]
        new.update(zip(node.outputs, results, strict=True))
    outputs = tuple(Output(name, new.get(value, value)) for name, value in graph.outputs)
    return _taking(replace(graph, nodes=tuple(build.nodes), outputs=outputs), switches).pruned()


def _taking(graph: Graph, switches: Value) -> Graph:
    name = "".join(item.name for item in graph.inputs) + " switches"  # Unlike any other.
    undeclared = (replace(item, shape=None) for item in graph.inputs)  # No batch axis is common to all now.
    return replace(graph, inputs=(*undeclared, Input(name, switches, np.dtype(bool))))
