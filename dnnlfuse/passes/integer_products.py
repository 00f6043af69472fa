"""Bringing the products of quantized files to the one form that the int8 selector knows."""

from __future__ import annotations

from dataclasses import dataclass

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.operators.quantized import INT32
from dnnlfuse.graph.traits import lies_along
from dnnlfuse.graph.values import FLOAT32

# The axis of output channels, in a product's result and in its weight.
_CHANNEL_AXES = {"matmul": (-1, -1), "conv": (1, 0)}


def narrow_integer_products(graph: Graph) -> Graph:
    """An exact product of codes that is cast to float32 needs no more than float32 itself.

    Where a product of two scales then multiplies it, those become the scales of its operands.
    """
    editor = Editor(graph)
    for node in editor.walk():
        if found := _IntegerProduct.ending_at(graph, node.output):
            one = editor.constant(1, FLOAT32)
            editor.replace(node.output, found.in_float32(editor, node, one, one))
        elif node.op == "mul" and node.output.dtype == FLOAT32:
            for value, factor in (node.operands, node.operands[::-1]):
                if (found := _IntegerProduct.ending_at(graph, value)) and (
                    scales := found.scales_in(graph, factor)
                ):
                    editor.replace(node.output, found.in_float32(editor, node, *scales))
    return editor.finish()


@dataclass(frozen=True)
class _IntegerProduct:
    x: Node
    weight: Node
    product: Node
    cast: Node

    @classmethod
    def ending_at(cls, graph: Graph, value: Value) -> _IntegerProduct | None:
        cast = graph.made_by(value, "cast")
        whole = cast and graph.made_by(cast.operands[0], "cast")
        product = whole and graph.made_by(whole.operands[0], *_CHANNEL_AXES)
        if not (cast and whole and product) or (value.dtype, whole.output.dtype) != (FLOAT32, INT32):
            return None
        operands = [graph.made_by(operand, "dequantize") for operand in product.operands]
        match [node for node in operands if node and node.operands[1].scalar() == 1]:
            case [x, weight] if len(operands) == 2:
                return cls(x, weight, product, cast)
        return None

    def scales_in(self, graph: Graph, factor: Value) -> tuple[Value, Value] | None:
        """The data's one scale, and the weight's, if `factor` is their product."""
        result, pair = self.product.output, graph.made_by(factor, "mul")
        axis = _CHANNEL_AXES[self.product.op][0] % result.rank
        if pair and lies_along(factor.shape, result.shape, axis):
            for first, second in (pair.operands, pair.operands[::-1]):
                if first.type.size == 1 and second.constant and first.dtype == second.dtype == FLOAT32:
                    return first, second
        return None

    def in_float32(self, editor: Editor, last: Node, x_scale: Value, weight_scales: Value) -> Value:
        (x, _, x_zero_point), (weight, _, zero_points) = self.x.operands, self.weight.operands
        editor.origins = ()
        x = editor("dequantize", x, x_scale, x_zero_point, **self.x.attrs)
        scales, axis = editor("reshape", weight_scales, shape=(-1,)), _CHANNEL_AXES[self.product.op][1]
        weight = editor("dequantize", weight, scales, zero_points, axis=axis)
        editor.origins = origins_of([self.product, self.cast, last])
        return editor(self.product.op, x, weight, **self.product.attrs)


def use_layers_for_quantized_products(graph: Graph) -> Graph:
    """A product with a dequantized constant matrix is a fully connected layer."""
    editor = Editor(graph)
    for node in editor.walk():
        weight = graph.made_by(node.operands[1], "dequantize") if node.op == "matmul" else None
        if weight and weight.operands[0].constant and weight.output.rank == 2:
            (codes, *parameters), axis = weight.operands, 1 - weight.attrs.get("axis", 1) % 2
            rows = editor("dequantize", editor("transpose", codes), *parameters, axis=axis)
            editor.replace(node.output, editor("fc", node.operands[0], rows))
    return editor.finish()
