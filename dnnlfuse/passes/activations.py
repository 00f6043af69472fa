"""Recognising activations that are spelled out in arithmetic.

GELU alone has dozens of spellings, so none is listed. Wherever a few element-wise nodes compute a function
of one tensor, that function is sampled, and compared with the activations that it could be.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from dnnlfuse.graph import Array, Editor, Graph, Node, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.operators import primitive

_MOST_NODES = 12
_ARITHMETIC = ("add", "sub", "mul", "div", "maximum", "minimum")
# Dense where activations bend, and then far enough out to notice any clamp.
_MAGNITUDES = np.concatenate([np.arange(1, 257) / 32, np.geomspace(8.5, 1e30, 64)])
_SAMPLES = np.concatenate([[0], _MAGNITUDES, -_MAGNITUDES])
# Constants that were written to five digits pass. GELU's two forms differ by 200 times as much.
_TOLERANCE = 2e-6


def recognise_activations(graph: Graph) -> Graph:
    position = {node: index for index, node in enumerate(graph.nodes)}
    editor = Editor(graph)
    for node in editor.walk():
        if spelling := _spelling_that_ends_at(graph, node, position):
            x, nodes = spelling
            if activation := _identify(x, nodes):
                editor.origins = origins_of(nodes)
                editor.replace(node.output, editor(activation[0], x, **activation[1]))
    return editor.finish()


def merge_clamps(graph: Graph) -> Graph:
    """A lower and an upper bound, one after the other, are a clip."""
    editor = Editor(graph)
    for node in editor.walk():
        first = graph.producer(node.operands[0]) if node.op in ("max_scalar", "min_scalar") else None
        if first and graph.sole_reader(first.output):
            bounds = {clamp.op: clamp.attrs.get("scalar") for clamp in (first, node)}
            low, high = 0.0 if "relu" in bounds else bounds.get("max_scalar"), bounds.get("min_scalar")
            if low is not None and high is not None and low <= high:
                editor.origins = origins_of([first, node])
                editor.replace(node.output, editor("clip", first.operands[0], a_min=low, a_max=high))
    return editor.finish()


def _spelling_that_ends_at(
    graph: Graph, last: Node, position: Mapping[Node, int]
) -> tuple[Value, list[Node]] | None:
    """The nearest tensor that is read twice and is all that `last` depends on, and the nodes between."""
    needed, nodes = {last.output}, list[Node]()
    while len(nodes) < _MOST_NODES:
        producers = [node for node in map(graph.producer, needed) if node and _is_elementwise(node)]
        if not producers:
            break
        nodes.append(max(producers, key=position.__getitem__))
        needed = needed - {nodes[-1].output} | set(nodes[-1].operands)
        if len(needed) == 1 and any(node.op in _ARITHMETIC for node in nodes):
            return needed.pop(), nodes[::-1]
    return None


def _is_elementwise(node: Node) -> bool:
    same_types = all(value.type == node.output.type for value in node.operands)
    return same_types and node.output.dtype.kind == "f" and (node.op in ELTWISE or node.op in _ARITHMETIC)


def _identify(x: Value, nodes: list[Node]) -> tuple[str, dict[str, float]] | None:
    def function(points: Array) -> Array:
        arrays = {x: points}
        for node in nodes:
            [arrays[node.output]] = primitive(node.op).run(
                [arrays[value] for value in node.operands], node.attrs
            )
        return arrays[nodes[-1].output]

    with np.errstate(all="ignore"):
        found = function(_SAMPLES)
        gates = function(np.array([-1, 1]) / 16) * (-16, 16)
        for name, parameters in _candidates(*gates):
            expected = ELTWISE[name].reference(_SAMPLES, **parameters)
            if (np.abs(found - expected) <= _TOLERANCE * np.maximum(1, np.abs(expected))).all():
                return name, parameters
    return None


def _candidates(below: float, above: float) -> Iterator[tuple[str, dict[str, float]]]:
    """Each is x times a gate. The gate's values at -1/16 and 1/16 settle any parameters."""
    yield from ((name, {}) for name in ("gelu_erf", "gelu_tanh", "mish"))
    if 0 < above < 1:
        yield "swish", {"alpha": float(np.float32(16 * math.log(above / (1 - above))))}
        yield "hard_swish", {"alpha": float(8 * (above - below)), "beta": float(above + below) / 2}
