"""What element-wise nodes compute from one tensor x, as a formula that can be compared term by term.

A formula is a sum of terms. Each is a power of x, times at most one curve of another formula. Whatever does
not fit that form has no formula, and neither has arithmetic whose rounding decides the result, such as
(x + 1e8) - 1e8.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dnnlfuse.graph import Node, Value
from dnnlfuse.graph.eltwise import ELTWISE, Stage

ARITHMETIC = ("add", "sub", "mul", "div")

# Beyond these, float32 overflows or rounds x away where the formula does not.
_LARGEST_FACTOR = 2.0**10
_LARGEST_OFFSET = 8.0
_HIGHEST_POWER = 3


class Curve(NamedTuple):
    name: str
    argument: frozenset[tuple[Term, float]]
    lowest: float
    highest: float


class Term(NamedTuple):
    power: int
    curve: Curve | None = None


Formula = dict[Term, float]
"""The factor of each term."""

ONE, X = Term(0), Term(1)

_RANGES = {
    "erf": (-1, 1),
    "tanh": (-1, 1),
    "logistic": (0, 1),
    "exp": (0, math.inf),
    "soft_relu": (0, math.inf),
}
_WITHOUT_STAGES = {"erf": [Stage("erf")], "log1p": [Stage("linear", 1, 1), Stage("log")]}


class _NoFormulaError(Exception):
    pass


class ScaledCurve(NamedTuple):
    """factor * curve + offset."""

    curve: Curve
    factor: float
    offset: float

    @classmethod
    def of(cls, formula: Formula) -> ScaledCurve | None:
        match [(term, factor) for term, factor in formula.items() if term != ONE]:
            case [(Term(0, Curve() as curve), factor)] if factor > 0:
                return cls(curve, factor, formula.get(ONE, 0.0))
        return None

    def at(self, height: float) -> float:
        return self.factor * height + self.offset


def formula_of(x: Value, nodes: Sequence[Node]) -> Formula | None:
    """Of the last node. The nodes read `x` and each other, and nothing else."""
    formulas = {x: {X: 1.0}}
    try:
        for node in nodes:
            formulas[node.output] = _of_node(node, *(formulas[value] for value in node.operands))
    except _NoFormulaError:
        return None
    return formulas[nodes[-1].output]


def curve_of(name: str, argument: Formula) -> Curve:
    return Curve(name, frozenset(argument.items()), *_RANGES[name])


def _of_node(node: Node, first: Formula, second: Formula | None = None) -> Formula:
    if second is None:
        stages = _WITHOUT_STAGES.get(node.op) or ELTWISE[node.op].stages(node.attrs)
        return functools.reduce(_after_stage, stages or [Stage(node.op)], first)
    if node.op in ("add", "sub"):
        return _sum([*first.items(), *_linear(second, 1 if node.op == "add" else -1).items()])
    return _product(first, second if node.op == "mul" else _reciprocal(second))


def _after_stage(formula: Formula, stage: Stage) -> Formula:
    match stage:
        case Stage("linear", factor, offset):
            return _linear(formula, factor, offset)
        case Stage("square"):
            return _product(formula, formula)
        case Stage("pow", factor, -1):
            return _linear(_reciprocal(formula), factor)
        case Stage("pow", factor, 1 | 2 | 3 as power):
            return _linear(functools.reduce(_product, [formula] * int(power)), factor)
        case Stage("relu", 0):
            return _clipped(formula, 0, math.inf)
        case Stage("clip", low, high) if low < high:
            return _clipped(formula, low, high)
        case Stage("hardsigmoid", factor, offset):
            return _clipped(_linear(formula, factor, offset), 0, 1)
        case Stage("log"):
            return {Term(0, curve_of("soft_relu", _exponent_in_one_plus_exp(formula))): 1.0}
        case Stage("erf" | "tanh" | "logistic" | "exp") | Stage("soft_relu", 1):
            return {Term(0, curve_of(stage.algorithm, formula)): 1.0}
    raise _NoFormulaError


def _sum(terms: Iterable[tuple[Term, float]]) -> Formula:
    total: Formula = {}
    for term, factor in terms:
        if total.get(term, 0) * factor < 0:  # What cancels leaves its rounding errors behind.
            raise _NoFormulaError
        total[term] = total.get(term, 0) + factor
    for term, factor in total.items():
        largest = _LARGEST_OFFSET if term == ONE else _LARGEST_FACTOR
        if not 1 / _LARGEST_FACTOR <= abs(factor) <= largest or term.power > _HIGHEST_POWER:
            raise _NoFormulaError
    return total


def _linear(formula: Formula, factor: float, offset: float = 0.0) -> Formula:
    scaled = [(term, factor * own) for term, own in formula.items()]
    return _sum([*scaled, (ONE, offset)] if offset else scaled)


def _product(first: Formula, second: Formula) -> Formula:
    if all(any(term.curve for term in formula) for formula in (first, second)):
        raise _NoFormulaError
    return _sum(
        (Term(left.power + right.power, left.curve or right.curve), first[left] * second[right])
        for left in first
        for right in second
    )


def _reciprocal(formula: Formula) -> Formula:
    return {Term(0, curve_of("logistic", _linear(_exponent_in_one_plus_exp(formula), -1))): 1.0}


def _exponent_in_one_plus_exp(formula: Formula) -> Formula:
    match ScaledCurve.of(formula):
        case ScaledCurve(Curve("exp", exponent), 1, 1):
            return dict(exponent)
    raise _NoFormulaError


def _clipped(formula: Formula, low: float, high: float) -> Formula:
    """A clip of a clip is one clip."""
    if (inner := ScaledCurve.of(formula)) and inner.curve.name == "clip":
        formula = _linear(dict(inner.curve.argument), inner.factor, inner.offset)
        low, high = max(low, inner.at(inner.curve.lowest)), min(high, inner.at(inner.curve.highest))
    if not low < high:
        raise _NoFormulaError
    return {Term(0, Curve("clip", frozenset(formula.items()), low, high)): 1.0}
