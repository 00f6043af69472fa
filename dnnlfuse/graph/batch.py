"""Whether a typed graph treats each sample of a batch on its own, and the same graph for fewer samples."""

from __future__ import annotations

from dataclasses import replace

from dnnlfuse.graph.builder import fold
from dnnlfuse.graph.editor import Editor
from dnnlfuse.graph.graph import Graph, Node
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.graph.registry import primitive
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.graph.values import Value
from dnnlfuse.sizes import alike


def separable_batch(graph: Graph) -> int:
    """The batch size if the graph is separable, and otherwise 1."""
    return graph.inputs[0].value.shape[0] if is_separable(graph) else 1


def is_separable(graph: Graph) -> bool:
    """Whether axis 0 of every tensor is a batch of independent samples."""
    values = [item.value for item in graph.inputs] + [value for node in graph.nodes for value in node.outputs]
    if not graph.inputs or not all(value.known_type for value in values):
        return False
    if any(value.constant for _, value in graph.outputs) or not all(value.rank for value in values):
        return False
    if not all(traits_of(node).separable(node) for node in graph.nodes):
        return False
    return all(alike(value.shape[0], values[0].shape[0]) for value in values)


def takes_any_batch(graph: Graph) -> bool:
    """Whether it is separable but for its quantization, which has no batch size built in."""
    editor = Editor(graph)
    for node in editor.walk():
        if node.op != "dequantize":
            continue
        if all(value.constant for value in node.operands):
            [weight] = fold(primitive(node.op), node.inputs, node.attrs, [node.output.type])
            editor.replace(node.output, weight)
        elif rounding := graph.made_by(node.operands[0], "quantize"):
            editor.replace(node.output, rounding.operands[0])
    return is_separable(specialize(editor.finish(), [item.value.type for item in graph.inputs]))


def for_any_batch(graph: Graph) -> Graph:
    """A graph whose batch is separable, to be specialized again for another batch size."""

    def rebatched(node: Node) -> Node:
        return replace(node, attrs={"shape": (-1, *node.output.shape[1:])}) if node.op == "reshape" else node

    values = (item.value for item in graph.inputs)
    single = {value: Value(value.type.with_shape([1, *value.shape[1:]])) for value in values}
    return replace(graph, nodes=tuple(map(rebatched, graph.nodes))).with_values(single)
