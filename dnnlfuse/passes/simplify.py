"""Removing what does nothing, and giving each thing one spelling."""

from __future__ import annotations

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.operators.arithmetic import BINARY


def remove_copies(graph: Graph) -> Graph:
    """Dropout, copies, and casts and transposes that change nothing."""
    editor = Editor(graph)
    for node in editor.walk():
        if _is_copy(node):
            editor.replace(node.output, node.operands[0])
    return editor.finish()


def _is_copy(node: Node) -> bool:
    match node.op:
        case "cast":
            return node.output.dtype == node.operands[0].dtype
        case "transpose":
            return tuple(node.attrs.get("axes") or [-1]) == tuple(range(node.output.rank))
    return node.op == "identity"


def use_scalar_forms(graph: Graph) -> Graph:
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


def use_layers_for_products(graph: Graph) -> Graph:
    """A product with a constant matrix is a fully connected layer, whose weight is packed once."""
    editor = Editor(graph)
    for node in editor.walk():
        if (
            node.op in ("matmul", "matmul_with_vectors")
            and (matrix := node.operands[1]).constant
            and matrix.rank == 2
        ):
            editor.replace(node.output, editor("fc", node.operands[0], editor("transpose", matrix)))
    return editor.finish()
