"""Moving a scalar factor from an operand of a product to where it costs nothing."""

from __future__ import annotations

import math

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.passes.context import PassContext

# Within this, moving a factor across a sum of products cannot make it overflow or vanish.
_LARGEST_FACTOR = 2.0**16


def scale_after_products(graph: Graph, context: PassContext) -> Graph:
    """Attention often scales its queries or keys. After their product, that scale is a post-op."""
    editor = Editor(graph)
    for node in editor.walk():
        if node.op == "matmul" and node.output.dtype.kind == "f":
            unscaled = [_without_scale(editor, operand) for operand in node.operands]
            if scalings := [scaling for _, scaling in unscaled if scaling]:
                editor.origins = node.origins
                product = editor("matmul", *(operand for operand, _ in unscaled))
                editor.origins = origins_of(scalings)
                factor = math.prod(map(_factor_of, scalings))
                editor.replace(node.output, editor("mul_scalar", product, scalar=factor))
    return editor.finish()


def _without_scale(editor: Editor, operand: Value) -> tuple[Value, Node | None]:
    graph, views, value = editor.graph, list[Node](), operand
    while graph.sole_reader(value) and (view := graph.producer(value)) and traits_of(view).rearranges:
        views.append(view)
        value = view.operands[0]
    scaling = graph.made_by(value, "mul_scalar", "div_scalar") if graph.sole_reader(value) else None
    if not scaling or not 1 / _LARGEST_FACTOR < abs(scaling.attrs["scalar"]) < _LARGEST_FACTOR:
        return operand, None
    value = scaling.operands[0]
    if value.dtype != operand.dtype:
        return operand, None
    for view in reversed(views):
        editor.origins = view.origins
        value = editor(view.op, value, **view.attrs)
    return value, scaling


def _factor_of(scaling: Node) -> float:
    scalar = float(scaling.attrs["scalar"])
    return scalar if scaling.op == "mul_scalar" else 1 / scalar
