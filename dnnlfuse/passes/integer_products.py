"""Bringing the products of quantized files to the one form that the int8 selector knows."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.broadcasting import lies_along
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.operators.quantized import INT32
from dnnlfuse.graph.values import FLOAT32

# The axis of output channels, in a product's result and in its weight.
_CHANNEL_AXES = {"matmul": (-1, -1), "conv": (1, 0)}


def narrow_integer_products(graph: Graph) -> Graph:
    """An exact product of codes that is cast to float32 needs no more than float32 itself.

    Where a product of two scales then multiplies it, those become the scales of its operands.
    """
    editor = Editor(graph)

    @functools.cache  # Layers that share their input can then be merged.
    def dequantized(codes: Value, scale: Value, zero_point: Value, axis: int) -> Value:
        return editor("dequantize", codes, scale, zero_point, axis=axis)

    def narrow(found: _IntegerProduct, last: Node, x_scale: Value, weight_scales: Value) -> None:
        (x, _, x_zero_point), (weight, _, zero_points) = found.x.operands, found.weight.operands
        editor.origins, product = (), found.product
        x = dequantized(x, x_scale, _as_measured(graph, x_zero_point), found.x.attrs.get("axis", 1))
        scales = editor("reshape", weight_scales, shape=(-1,))
        weight = dequantized(weight, scales, zero_points, _CHANNEL_AXES[product.op][1])
        editor.origins = origins_of([product, found.cast, last])
        editor.replace(last.output, editor(product.op, x, weight, **product.attrs))

    for node in editor.walk():
        if found := _IntegerProduct.ending_at(graph, node.output):
            one = editor.constant(1, FLOAT32)
            narrow(found, node, one, one)
        elif node.op == "mul" and node.output.dtype == FLOAT32:
            for value, factor in (node.operands, node.operands[::-1]):
                if (found := _IntegerProduct.ending_at(graph, value)) and (
                    scales := found.scales_in(graph, factor)
                ):
                    narrow(found, node, *scales)
    return editor.finish()


def _as_measured(graph: Graph, zero_point: Value) -> Value:
    """A measured zero point fits its codes' type, so casting it there and back changes nothing."""
    widening = graph.made_by(zero_point, "cast")
    narrowing = widening and graph.made_by(widening.operands[0], "cast")
    measure = narrowing and graph.made_by(narrowing.operands[0], "measure_range")
    if (
        narrowing
        and measure
        and narrowing.output.dtype == measure.attrs["dtype"]
        and narrowing.operands[0] is measure.outputs[1]
    ):
        return narrowing.operands[0]
    return zero_point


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
