"""Removing what does nothing, and giving each thing one spelling."""

from __future__ import annotations

import operator

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.patterns import ANYTHING, CONSTANT, Match, op
from dnnlfuse.passes.rules import Rule
from dnnlfuse.sizes import alike

_X = ANYTHING.named("x")


def remove_copies(graph: Graph, context: PassContext) -> Graph:
    """Dropout, copies, and casts and transposes that change nothing."""
    editor = Editor(graph)
    for node in editor.walk():
        if _is_copy(node):
            editor.replace(node.output, node.operands[0])
    return editor.finish()


def remove_idle_nodes(graph: Graph, context: PassContext) -> Graph:
    """What these sizes leave idle: reshapes that cancel, a join of one part, a sum of one element."""
    editor = Editor(graph)
    for node in editor.walk():
        if node.op == "reshape":
            x = node.output
            while view := graph.made_by(x, "reshape"):
                if alike((x := view.operands[0]).shape, node.output.shape):
                    editor.replace(node.output, x)
        elif node.op in ("concat", "reduce"):
            x, *others = [part for part in node.operands if not alike(part.type.size, 0)] or node.operands
            if (
                not others
                and x.dtype == node.output.dtype
                and alike(x.type.size, node.output.type.size)
                and x.type.size
            ):
                editor.replace(node.output, editor("reshape", x, shape=node.output.shape))
    return editor.finish()


def _is_copy(node: Node) -> bool:
    match node.op:
        case "cast":
            return node.output.dtype == node.operands[0].dtype
        case "transpose":
            return tuple(node.attrs.get("axes") or [-1]) == tuple(range(node.output.rank))
    return node.op == "identity"


def use_scalar_forms(graph: Graph, context: PassContext) -> Graph:
    """Arithmetic with a one-element constant becomes the eltwise operation that it is."""
    editor = Editor(graph)
    for node in editor.walk():
        if node.op == "prelu" and (slope := node.operands[1].scalar()) is not None:
            editor.replace(node.output, editor("leaky_relu", node.operands[0], slope=slope))
        elif node.op in BINARY and node.output.dtype.kind == "f":
            for form, (tensor, other) in zip(BINARY[node.op].scalar_forms, _both_ways(node), strict=True):
                if form and tensor.type == node.output.type and (scalar := other.scalar()) is not None:
                    editor.replace(node.output, editor(form, tensor, scalar=scalar))
                    break
    return editor.finish()


def _both_ways(node: Node) -> tuple[tuple[Value, ...], ...]:
    return node.operands, node.operands[::-1]


def _as_layer(editor: Editor, match: Match) -> Value:
    return editor("fc", match.values["x"], editor("transpose", match.values["matrix"]))


# A product with a constant matrix is a fully connected layer, whose weight is packed once.
use_layers_for_products = Rule(
    op("matmul matmul_with_vectors", _X, CONSTANT.where(lambda _, value: value.rank == 2).named("matrix")),
    _as_layer,
)


def _bounds(match: Match) -> dict[str, float]:
    low, high = sorted(match.nodes, key=lambda node: node.op == "min_scalar")
    return {"a_min": 0.0 if low.op == "relu" else low.attrs["scalar"], "a_max": high.attrs["scalar"]}


# A lower and an upper bound, one after the other, are a clip.
merge_clamps = Rule(
    (
        op("min_scalar", op("max_scalar relu", _X).private())
        | op("max_scalar", op("min_scalar", _X).private())
    ).where(lambda match, _: operator.le(*_bounds(match).values())),
    lambda editor, match: editor("clip", match.values["x"], **_bounds(match)),
)
