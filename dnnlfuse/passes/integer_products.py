"""Bringing the products of quantized files to the one form that the int8 selector knows."""

from __future__ import annotations

import functools

from dnnlfuse.graph import Editor, Graph, Value
from dnnlfuse.graph.broadcasting import lies_along
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.operators.quantized import INT32
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.patterns import ANYTHING, CONSTANT, Match, op
from dnnlfuse.passes.rules import Rule

# The axis of output channels, in a product's result and in its weight.
_CHANNEL_AXES = {"matmul": (-1, -1), "conv": (1, 0)}


def _is_scalar(_: Match, value: Value) -> bool:
    return value.type.size == 1


def _is_float32(_: Match, value: Value) -> bool:
    return value.dtype == FLOAT32


def _scales_lie_along_channels(match: Match, _: Value) -> bool:
    product = match.node("product")
    axis = _CHANNEL_AXES[product.op][0] % product.output.rank
    return lies_along(match.values["scales"].shape, product.output.shape, axis)


_CODES = op("dequantize", test=lambda node: node.operands[1].scalar() == 1)
_PRODUCT = op(
    "matmul conv", _CODES.named("x"), _CODES.named("weight"), test=lambda node: len(node.operands) == 2
)
_EXACT_SUMS = op("cast", _PRODUCT.named("product"), test=lambda node: node.output.dtype == INT32)
_SUMS = op("cast", _EXACT_SUMS).named("sums")
_BIASED_SUMS = op("cast", op("add", _EXACT_SUMS.named("exact"), ANYTHING.named("bias"), commutes=True))
_SCALES = op(
    "mul",
    ANYTHING.where(_is_scalar).where(_is_float32).named("x_scale"),
    CONSTANT.where(_is_float32).named("weight_scales"),
    commutes=True,
)
_SCALED_SUMS = op("mul", _SUMS, _SCALES.named("scales"), commutes=True).where(_scales_lie_along_channels)
_RECAST_ZERO_POINT = op("cast", op("cast", op("measure_range").named("measured")).named("narrowed"))


def _bias_in_float(editor: Editor, match: Match) -> Value:
    def scaled(name: str) -> Value:
        return editor("mul", editor("cast", match.values[name], dtype="float32"), match.values["scales"])

    editor.origins = match.nodes[-1].origins
    return editor("add", scaled("exact"), scaled("bias"))


# Older quantizers add the bias as int32 and then scale, which would keep the product exact, and slow.
add_integer_biases_in_float = Rule(
    op("mul", _BIASED_SUMS.where(_is_float32), _SCALES.named("scales"), commutes=True), _bias_in_float
)


def narrow_integer_products(graph: Graph, context: PassContext) -> Graph:
    """An exact product of codes that is cast to float32 needs no more than float32 itself.

    Where a product of two scales then multiplies it, those become the scales of its operands.
    """

    @functools.cache  # Layers that share their input can then be merged.
    def dequantized(editor: Editor, codes: Value, scale: Value, zero_point: Value, axis: int) -> Value:
        return editor("dequantize", codes, scale, zero_point, axis=axis)

    def narrow(editor: Editor, match: Match) -> Value:
        x, weight, product, sums = map(match.node, ("x", "weight", "product", "sums"))
        one, editor.origins = editor.constant(1, FLOAT32), ()
        x_scale, scales = (match.values.get(name, one) for name in ("x_scale", "weight_scales"))
        zero_point = _as_measured(graph, x.operands[2])
        left = dequantized(editor, x.operands[0], x_scale, zero_point, x.attrs.get("axis", 1))
        scales, axis = editor("reshape", scales, shape=(-1,)), _CHANNEL_AXES[product.op][1]
        right = dequantized(editor, weight.operands[0], scales, weight.operands[2], axis)
        editor.origins = origins_of([product, sums, match.nodes[-1]])
        return editor(product.op, left, right, **product.attrs)

    return Rule(_SUMS | _SCALED_SUMS, narrow, _objection)(graph, context)


def _objection(match: Match) -> str | None:
    dtype = match.values["sums"].dtype
    return (
        None
        if dtype == FLOAT32
        else f"an exact product of codes runs in int8 if it is cast to float32, not {dtype}"
    )


def _as_measured(graph: Graph, zero_point: Value) -> Value:
    """A measured zero point fits its codes' type, so casting it there and back changes nothing."""
    if match := _RECAST_ZERO_POINT.first_match(graph, zero_point):
        measure, measured = match.node("measured"), match.values["measured"]
        if measured is measure.outputs[1] and match.values["narrowed"].dtype == measure.attrs["dtype"]:
            return measured
    return zero_point


def _as_layer(editor: Editor, match: Match) -> Value:
    weight, product = match.nodes
    (codes, *parameters), axis = weight.operands, 1 - weight.attrs.get("axis", 1) % 2
    editor.origins = product.origins
    rows = editor("dequantize", editor("transpose", codes), *parameters, axis=axis)
    return editor("fc", product.operands[0], rows)


# A product with a dequantized constant matrix is a fully connected layer.
use_layers_for_quantized_products = Rule(
    op("matmul", ANYTHING, op("dequantize", CONSTANT, test=lambda node: node.output.rank == 2)), _as_layer
)
