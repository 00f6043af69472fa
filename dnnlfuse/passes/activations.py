"""Recognising activations that are spelled out in arithmetic.

GELU alone has dozens of spellings, so none is listed. Wherever a few element-wise nodes compute a function
of one tensor, that function is multiplied out, and its terms are compared with each activation's.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.algebra import ARITHMETIC, ONE, Formula, ScaledCurve, Term, X, curve_of, formula_of

_MOST_NODES = 12
# Inside a curve, constants that were written to five digits pass. Neither slack moves a result by more than
# a few millionths.
_INNER_TOLERANCE = 1e-5
_HEIGHT_TOLERANCE = 2e-6

_GELU_ERF = {X: 1 / math.sqrt(2)}
_GELU_LOGISTIC = {X: math.sqrt(8 / math.pi), Term(3): 0.044715 * math.sqrt(8 / math.pi)}
_SOFTPLUS = {Term(0, curve_of("soft_relu", {X: 1.0})): 1.0}

_Activation = tuple[str, dict[str, float]]


def recognise_activations(graph: Graph) -> Graph:
    position = {node: index for index, node in enumerate(graph.nodes)}
    editor = Editor(graph)
    for node in editor.walk():
        if spelling := _spelling_that_ends_at(graph, node, position):
            x, nodes = spelling
            if (formula := formula_of(x, nodes)) and (activation := _identify(formula)):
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
        if len(needed) == 1 and any(node.op in ARITHMETIC for node in nodes):
            return needed.pop(), nodes[::-1]
    return None


def _is_elementwise(node: Node) -> bool:
    same_types = all(value.type == node.output.type for value in node.operands)
    return same_types and node.output.dtype == FLOAT32 and (node.op in ELTWISE or node.op in ARITHMETIC)


def _identify(formula: Formula) -> _Activation | None:
    """Each activation is x times a gate that rises from 0 to 1."""
    if any(term.power != 1 for term in formula):
        return None
    gate = ScaledCurve.of({Term(0, term.curve): factor for term, factor in formula.items()})
    if gate is None:
        return None
    name, argument = gate.curve.name, dict(gate.curve.argument)
    is_mish = name == "tanh" and argument == _SOFTPLUS
    if not _rises_from_0_to_1(gate, 0 if is_mish else gate.curve.lowest):
        return None
    if is_mish:
        return "mish", {}
    if name == "tanh":  # (1 + tanh(u)) / 2 is logistic(2u).
        name, argument = "logistic", {term: 2 * factor for term, factor in argument.items()}
    if name == "erf" and _is_close(argument, _GELU_ERF):
        return "gelu_erf", {}
    if name == "logistic" and _is_close(argument, _GELU_LOGISTIC):
        return "gelu_tanh", {}
    if name == "logistic" and argument.keys() == {X}:
        return "swish", {"alpha": argument[X]}
    if name == "clip" and argument.keys() - {ONE} == {X}:
        return "hard_swish", {"alpha": gate.factor * argument[X], "beta": gate.at(argument.get(ONE, 0))}
    return None


def _rises_from_0_to_1(gate: ScaledCurve, lowest: float) -> bool:
    """The 0 is exact: a large x would magnify anything else."""
    reaches_1 = abs(gate.at(gate.curve.highest) - 1) <= _HEIGHT_TOLERANCE
    with np.errstate(over="ignore"):
        return reaches_1 and bool(np.float32(gate.factor * lowest) == np.float32(-gate.offset))


def _is_close(found: Formula, wanted: Formula) -> bool:
    return found.keys() == wanted.keys() and all(
        math.isclose(found[term], factor, rel_tol=_INNER_TOLERANCE) for term, factor in wanted.items()
    )
