"""Keeping weights in blocks as small as they are stored."""

from __future__ import annotations

from dnnlfuse.graph import Constant, Editor, Graph, Value
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.graph.values import FLOAT32, Blocks
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.patterns import ANYTHING, Match, op
from dnnlfuse.passes.rules import Rule

_WEIGHT = op("dequantize_blocks")


def keep_blocks(graph: Graph, context: PassContext) -> Graph:
    """A constant one becomes a float constant that knows its blocks."""
    if not any(node.op == "dequantize_blocks" for node in graph.nodes):
        return graph
    editor = Editor(_pick_rows_first(_use_layers(graph, context), context))
    for node in editor.walk():
        if node.op != "dequantize_blocks":
            continue
        parts = [value.constant for value in node.operands if value.constant]
        if len(parts) == len(node.operands) and node.output.dtype == FLOAT32:
            kept = Blocks(parts[0], parts[1], parts[2], node.attrs["bits"], tuple(node.attrs["row_shape"]))
            editor.replace(node.output, Value.holding(Constant.in_blocks(kept)))
        elif node.attrs["bits"] == 8 and node.operands[0].shape[-2:] == (1, *node.attrs["row_shape"]):
            editor.replace(node.output, _spelled_out(editor, *node.operands))
    return specialize(editor.finish(), [item.value.type for item in graph.inputs])


def _spelled_out(editor: Editor, codes: Value, scales: Value, zero_points: Value) -> Value:
    """Rows of one block each are an element-wise pass."""
    rows = editor("reshape", codes, shape=(*codes.shape[:-2], codes.shape[-1]))
    steps = editor("sub", *(editor("cast", x, dtype=scales.dtype.name) for x in (rows, zero_points)))
    return editor("mul", steps, scales)


def _picks_rows(match: Match, _: Value) -> bool:
    weight, gather = match.nodes
    return bool(gather.attrs["axis"] % weight.output.rank < weight.operands[1].rank - 1)


def _rows_first(editor: Editor, match: Match) -> Value:
    weight, gather = match.nodes
    attrs = {**gather.attrs, "axis": gather.attrs["axis"] % weight.output.rank}
    parts = (editor("gather", part, gather.operands[1], **attrs) for part in weight.operands)
    return editor("dequantize_blocks", *parts, **weight.attrs)


_pick_rows_first = Rule(op("gather", _WEIGHT).where(_picks_rows), _rows_first)

_use_layers = Rule(
    op(
        "matmul",
        ANYTHING.named("x"),
        op(
            "transpose",
            _WEIGHT.named("weight"),
            test=lambda node: node.output.rank == 2 and tuple(node.attrs.get("axes") or (1, 0)) == (1, 0),
        ),
    ),
    lambda editor, match: editor("fc", match.values["x"], match.values["weight"]),
)
