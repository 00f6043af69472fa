"""Recognising activations that are spelled out in arithmetic.

GELU alone has dozens of spellings, so none is listed. Wherever a few element-wise nodes compute a function
of one tensor, that function is multiplied out, and its terms are compared with each activation's.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dnnlfuse.graph import Editor, Node, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.algebra import ARITHMETIC, ONE, Formula, ScaledCurve, Term, X, curve_of, formula_of
from dnnlfuse.passes.patterns import ANYTHING, Match, Pattern
from dnnlfuse.passes.rules import Rule

_MOST_NODES = 12
# Inside a curve, constants that were written to five digits pass. Neither slack moves a result by more than
# a few millionths.
_INNER_TOLERANCE = 1e-5
_HEIGHT_TOLERANCE = 2e-6

_GELU_ERF = {X: 1 / math.sqrt(2)}
_GELU_LOGISTIC = {X: math.sqrt(8 / math.pi), Term(3): 0.044715 * math.sqrt(8 / math.pi)}
_SOFTPLUS = {Term(0, curve_of("soft_relu", {X: 1.0})): 1.0}

_Activation = tuple[str, dict[str, float]]


def _function_of_one_tensor(match: Match, result: Value) -> Iterator[Match]:
    """Back to `x`, the nearest tensor that is read twice and is all that the result depends on."""
    graph, needed, nodes = match.graph, {result}, list[Node]()
    while len(nodes) < _MOST_NODES:
        producers = [node for node in map(graph.producer, needed) if node and _is_elementwise(node)]
        if not producers:
            return
        nodes.append(max(producers, key=graph.position))
        needed = needed - {nodes[-1].output} | set(nodes[-1].operands)
        if len(needed) == 1 and any(node.op in ARITHMETIC for node in nodes):
            yield from ANYTHING.named("x").matches(match.including(*reversed(nodes)), needed.pop())
            return


def _is_elementwise(node: Node) -> bool:
    same_types = all(value.type == node.output.type for value in node.operands)
    return same_types and node.output.dtype == FLOAT32 and (node.op in ELTWISE or node.op in ARITHMETIC)


def _gate(match: Match) -> ScaledCurve | None:
    """Each activation is x times a gate that rises from 0 to 1."""
    formula = formula_of(match.values["x"], match.nodes)
    if not formula or any(term.power != 1 for term in formula):
        return None
    return ScaledCurve.of({Term(0, term.curve): factor for term, factor in formula.items()})


def _identify(match: Match) -> _Activation | None:
    gate = _gate(match)
    assert gate is not None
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


def _objection(match: Match) -> str | None:
    return None if _identify(match) else "it is x times a gate, but its constants are those of no activation"


def _as_activation(editor: Editor, match: Match) -> Value:
    activation = _identify(match)
    assert activation is not None
    return editor(activation[0], match.values["x"], **activation[1])


recognise_activations = Rule(
    Pattern(_function_of_one_tensor).where(lambda match, _: _gate(match)), _as_activation, _objection
)
