"""Merging fully connected layers that read one tensor, such as attention's Q, K and V, into one product."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from dnnlfuse.graph import Constant, Editor, Graph, Node, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.queries import is_int8, traits_of
from dnnlfuse.passes.context import PassContext


def merge_siblings(graph: Graph, context: PassContext) -> Graph:
    families: dict[object, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op == "fc" and not context.backend.switch_against("fc", "fc") and _may_merge(graph, node):
            weight = node.operands[1]
            kind = weight.storage.codes.type.dtype if weight.storage else weight.dtype
            blocks = weight.blocks and (
                weight.blocks.bits,
                *(part.type.with_shape(part.type.shape[1:]) for part in weight.blocks.parts),
            )
            families[node.operands[0], kind, blocks, is_int8(node)].append(node)
    eldest = {family[0]: family for family in families.values() if len(family) > 1}
    editor = Editor(graph)
    for node in editor.walk():
        if family := eldest.get(node):
            editor.origins = origins_of(family)
            sizes = tuple(layer.output.shape[-1] for layer in family)
            biases = [
                layer.optional(2) or editor.constant([0] * size, node.output.dtype)
                for layer, size in zip(family, sizes, strict=True)
            ]
            weight, bias = _joined(editor, [layer.operands[1] for layer in family]), _joined(editor, biases)
            merged = editor("fc", node.operands[0], weight, bias, **node.attrs)
            parts = editor.add("split", [merged], {"axis": -1, "sizes": sizes}, len(sizes))
            for layer, part in zip(family, parts, strict=True):
                editor.replace(layer.output, part)
    return editor.finish()


def _joined(editor: Editor, parts: Sequence[Value]) -> Value:
    """Parts that are stored as codes stay so."""

    def joined(constants: Iterable[Constant]) -> Constant:
        whole = editor("concat", *map(Value.holding, constants), axis=0).constant
        assert whole
        return whole

    if stored := [part.storage for part in parts if part.storage]:
        scales = np.concatenate([storage.scales for storage in stored])
        return Value.holding(Constant.stored_as(joined(storage.codes for storage in stored), scales))
    if kept := [part.blocks for part in parts if part.blocks]:
        codes, steps, zero_points = map(joined, zip(*(each.parts for each in kept), strict=True))
        return Value.holding(
            Constant.in_blocks(replace(kept[0], codes=codes, scales=steps, zero_points=zero_points))
        )
    return editor("concat", *parts, axis=0)


def _may_merge(graph: Graph, layer: Node) -> bool:
    """Its share of the merged result has gaps. That costs no copy if it goes through views into a product."""
    if not all(value.constant for value in layer.operands[1:]):
        return False
    reader = graph.sole_reader(layer.output)
    while reader and traits_of(reader).rearranges:
        reader = graph.sole_reader(reader.output)
    return reader is not None and reader.op == "matmul"
