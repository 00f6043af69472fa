"""Finding the layers that can run in int8, in a graph whose quantization is written out as nodes.

Such a layer reads a dequantized tensor and a dequantized constant. It gets the precision int8, and a weight
that is stored as those codes and scales. Every other dequantized constant becomes a float constant.
"""

from __future__ import annotations

import functools

import numpy as np

from dnnlfuse.graph import Array, Constant, Editor, Graph, Node, TensorType, Value
from dnnlfuse.graph.builder import fold
from dnnlfuse.graph.operators.quantized import INT8, INT32, UINT8, is_per_tensor
from dnnlfuse.graph.queries import channel_axis, is_layer, traits_of
from dnnlfuse.graph.registry import primitive
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.selectors.chain import Refusal
from dnnlfuse.selectors.saturation import saturating_pairs
from dnnlfuse.selectors.support import Support, Verdict

_SIGN_SHIFT = 128
_STEP = 4  # The inputs that one instruction takes.
_MOST_MOVED = 1 / 4


def select_int8(support: Support) -> tuple[Graph, list[Refusal]]:
    graph, refusals = support.graph, []
    editor = Editor(graph)
    for node in editor.walk():
        if node.op == "dequantize" and all(value.constant for value in node.operands):
            editor.replace(
                node.output, *fold(primitive(node.op), node.inputs, node.attrs, [node.output.type])
            )
        elif is_layer(node) and (weight := _dequantizer(graph, node.operands[1])):
            if verdict := _has_int8_operands(graph, node, weight) and support.runs_in_int8(node):
                verdict = _rewrite(editor, support, node, weight)
            if not verdict:
                refusals.append(Refusal(node, f"{verdict.objection}, so it computes in float"))
    return _with_unsigned_activations(editor.finish()), refusals


def _dequantizer(graph: Graph, value: Value) -> Node | None:
    node = graph.producer(value)
    return node if node and node.op == "dequantize" and node.operands[0].dtype in (INT8, UINT8) else None


def _has_int8_operands(graph: Graph, layer: Node, weight: Node) -> Verdict:
    x = layer.operands[0]
    while (view := graph.producer(x)) and traits_of(view).rearranges:  # A view of codes is still codes.
        x = view.operands[0]
    source = _dequantizer(graph, x)
    if not source or not is_per_tensor(source) or source.operands[0].constant:
        return Verdict("its input is not quantized with one scale")
    if not all(value.constant for value in weight.operands):
        return Verdict("its quantized weight is not a constant")
    if not is_per_tensor(weight) and weight.attrs.get("axis", 1) % weight.output.rank:
        return Verdict("its weight has scales along another axis than the output channels")
    return Verdict()


def _rewrite(editor: Editor, support: Support, layer: Node, weight: Node) -> Verdict:
    x, (codes, scales, zero_points) = layer.operands[0], weight.operands
    if codes.dtype == UINT8 or zero_points.array().any():
        per_filter = editor("reshape", zero_points, shape=(-1,) + (1,) * (codes.rank - 1))
        codes = editor("sub", editor("cast", codes, dtype="int32"), per_filter)
    parts = support.exact_weight_parts(layer, codes)
    if parts > 1 and (apart := _with_pairs_apart(editor, layer, codes)):
        x, codes = apart
    elif parts > 1:
        if layer.attrs.get("groups", 1) > 1:
            return Verdict("its weight's codes would overflow on this CPU")
        # The same products in smaller pieces: each part of the weight meets its own copy of the input.
        editor.origins = ()
        x = editor("concat", *[x] * parts, axis=channel_axis(layer))
        editor.origins = layer.origins
        codes = _divided(editor, codes, parts)
    narrow = (codes if codes.dtype == INT8 else editor("cast", codes, dtype="int8")).constant
    assert narrow
    stored = Value.holding(Constant.stored_as(narrow, scales.array()))
    editor.replace(
        layer.output, editor(layer.op, x, stored, layer.optional(2), **layer.attrs, precision="int8")
    )
    return Verdict()


def _with_pairs_apart(editor: Editor, layer: Node, codes: Value) -> tuple[Value, Value] | None:
    """The input and weight, where few pairs of columns saturate. One of each moves last, beside zeros."""
    source = _dequantizer(editor.graph, layer.operands[0])
    if (
        layer.op != "fc"
        or not source
        or source.operands[0].dtype != UINT8
        or codes.dtype != INT8
        or codes.shape[1] % _STEP
    ):
        return None
    moved = 2 * saturating_pairs(codes.array()) + 1
    if len(moved) > codes.shape[1] * _MOST_MOVED:
        return None
    taken = np.resize(np.repeat(moved, 2), 2 * len(moved) + 2 * len(moved) % _STEP)

    def widen(weight: Array) -> Array:
        wide = np.pad(weight, [(0, 0), (0, len(taken))])
        wide[:, weight.shape[1] + 2 * np.arange(len(moved))], wide[:, moved] = weight[:, moved], 0
        return wide

    (given, *meaning), editor.origins = source.operands, ()
    inputs = editor("concat", given, editor("gather", given, editor.constant(taken), axis=-1), axis=-1)
    x, editor.origins = editor("dequantize", inputs, *meaning), layer.origins
    assert codes.constant
    type = TensorType((codes.shape[0], inputs.shape[-1]), INT8)
    return x, Value.holding(Constant.derived(type, "pairs apart", widen, codes.constant))


def _divided(editor: Editor, codes: Value, parts: int) -> Value:
    """Whole numbers that sum to `codes` and are as small as can be, side by side."""
    assert codes.constant

    def divide(whole: Array) -> Array:
        return np.concatenate([(whole.astype(np.int16) + part) // parts for part in range(parts)], axis=1)

    type = TensorType((codes.shape[0], codes.shape[1] * parts, *codes.shape[2:]), INT8)
    return Value.holding(Constant.derived(type, ("divided", parts), divide, codes.constant))


def _with_unsigned_activations(graph: Graph) -> Graph:
    """Signed codes move up by 128. oneDNN is wrong or inexact on signed sources in too many ways."""
    editor = Editor(graph)

    @functools.cache
    def shifted(zero_point: Value) -> Value:
        return editor("add", zero_point, editor.constant(_SIGN_SHIFT, INT32))

    @functools.cache
    def unsigned(codes: Value) -> Value:
        made = graph.producer(codes)
        if made and made.op == "quantize" and is_per_tensor(made):
            real, scale, zero_point = made.operands
        else:
            scale, zero_point = editor.constant(1, FLOAT32), editor.constant(0, INT32)
            real = editor("dequantize", codes, scale, zero_point)
        editor.origins = made.origins if made and made.op == "quantize" else ()
        return editor("quantize", real, scale, shifted(zero_point), dtype="uint8")

    for node in editor.walk():
        if node.op == "dequantize" and node.operands[0].dtype == INT8 and is_per_tensor(node):
            codes, scale, zero_point = node.operands
            codes, editor.origins = unsigned(codes), node.origins
            editor.replace(node.output, editor("dequantize", codes, scale, shifted(zero_point)))
    return editor.finish()
