"""Recognising norms that are spelled out.

A layer norm is (x - mean) / sqrt(variance + epsilon) * gamma + beta. An RMS norm has no mean and no beta.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from dnnlfuse.graph import Editor, Node, Value
from dnnlfuse.graph.broadcasting import lies_along
from dnnlfuse.graph.operators.reductions import reduced_axes
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.patterns import ANYTHING, CONSTANT, Match, Pattern, op
from dnnlfuse.passes.rules import Rule

_POWERS = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}
_LONGEST_CHAIN = 16


def _power_of(node: Node) -> float | None:
    match node.op:
        case "mul":
            return 2 if node.operands[0] is node.operands[1] else None
        case "rdiv_scalar":
            return -1 if node.attrs["scalar"] == 1 else None
        case "pow_scalar":
            return node.attrs["scalar"] if node.attrs["scalar"] in _POWERS.values() else None
    return _POWERS.get(node.op)


def _power(base: Pattern, exponent: float, most_nodes: int = _LONGEST_CHAIN) -> Pattern:
    """Spelled as any chain of squares, roots and reciprocals."""

    def matches(match: Match, value: Value) -> Iterator[Match]:
        if exponent == 1:
            yield from base.matches(match, value)
            return
        node = match.graph.producer(value) if most_nodes else None
        # A square loses the sign, so nothing may be undone beyond it.
        if node and (power := _power_of(node)) and (power != 2 or exponent == 2):
            yield from op(node.op, _power(base, exponent / power, most_nodes - 1)).matches(match, value)

    return Pattern(matches)


def _mean(of: Pattern) -> Pattern:
    return op("reduce", of, test=lambda node: node.attrs["function"] == "mean")


def _with_vector(operation: str, inner: Pattern, name: str) -> Pattern:
    """A constant along the last axis is applied to it."""

    def fits(match: Match, result: Value) -> bool:
        vector = match.values[name]
        is_same_type = match.nodes[-1].other_operand(vector).type == result.type
        return is_same_type and lies_along(vector.shape, result.shape, result.rank - 1)

    return op(operation, inner.private(), CONSTANT.named(name), commutes=True).where(fits)


def _normalized(x: Pattern) -> Pattern:
    """With or without a gamma."""
    variance = op("add_scalar", _mean(_power(x, 2))).named("variance")
    bare = op("div", x, _power(variance, 0.5)) | op("mul", x, _power(variance, -0.5), commutes=True)
    return (_with_vector("mul", bare, "gamma") | bare).where(lambda _, result: result.dtype.kind == "f")


_X = ANYTHING.named("x")
_SCALED = _normalized(op("sub", _X, _mean(_X)))


def _objection(kind: str, match: Match) -> str | None:
    for mean in (node for node in match.nodes if node.op == "reduce"):
        rank = mean.operands[0].rank
        if (axes := reduced_axes(mean.attrs.get("axes"), rank)) != (rank - 1,):
            return f"it is no {kind}: {mean.name!r} averages over the axes {axes}, not the last alone"
        if not mean.attrs.get("keep"):
            return f"it is no {kind}: {mean.name!r} drops the axis that it averages over"
    return None


def _rewrite(norm: str, editor: Editor, match: Match) -> Value:
    x = match.values["x"]
    gamma, beta = (
        vector and editor("broadcast_to", editor("reshape", vector, shape=(-1,)), shape=x.shape[-1:])
        for vector in map(match.values.get, ("gamma", "beta"))
    )
    return editor(
        norm, x, gamma, *[beta][: norm == "layer_norm"], epsilon=match.node("variance").attrs["scalar"]
    )


recognise_layer_norms = Rule(
    _with_vector("add", _SCALED, "beta") | _SCALED,
    partial(_rewrite, "layer_norm"),
    partial(_objection, "layer norm"),
)
recognise_rms_norms = Rule(
    _normalized(_X).where(lambda _, result: result.dtype == FLOAT32),
    partial(_rewrite, "rms_norm"),
    partial(_objection, "RMS norm"),
)
