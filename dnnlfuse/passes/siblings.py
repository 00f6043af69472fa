"""Merging fully connected layers that read one tensor, such as attention's Q, K and V, into one product."""

from __future__ import annotations

from collections import defaultdict

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Editor, Graph, Node
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.traits import REARRANGEMENTS


def merge_siblings(graph: Graph, backend: Backend) -> Graph:
    families: dict[object, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.op == "fc" and not backend.switch_against("fc", "fc") and _may_merge(graph, node):
            kinds = tuple(value and value.dtype for value in map(node.optional, (1, 3)))
            families[node.operands[0], kinds].append(node)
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
            weight = editor("concat", *(layer.operands[1] for layer in family), axis=0)
            scales = node.optional(3) and editor("concat", *(layer.optional(3) for layer in family), axis=0)
            merged = editor("fc", node.operands[0], weight, editor("concat", *biases, axis=0), scales)
            parts = editor.add("split", [merged], {"axis": -1, "sizes": sizes}, len(sizes))
            for layer, part in zip(family, parts, strict=True):
                editor.replace(layer.output, part)
    return editor.finish()


def _may_merge(graph: Graph, layer: Node) -> bool:
    """Its share of the merged result has gaps. That costs no copy if it goes through views into a product."""
    if not all(value.constant for value in layer.operands[1:]):
        return False
    reader = graph.sole_reader(layer.output)
    while reader and reader.op in REARRANGEMENTS:
        reader = graph.sole_reader(reader.output)
    return reader is not None and reader.op == "matmul"
