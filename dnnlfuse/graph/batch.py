"""Whether a typed graph treats each sample of a batch on its own, and the same graph for fewer samples."""

from __future__ import annotations

from dataclasses import replace

from dnnlfuse.graph.builder import fold
from dnnlfuse.graph.editor import Editor
from dnnlfuse.graph.graph import Graph, Node
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.graph.registry import primitive
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.graph.values import Constant, Value
from dnnlfuse.sizes import alike, sizes_in


def separable_batch(graph: Graph) -> int:
    """The batch size if the graph is separable, and otherwise 1."""
    return graph.inputs[0].value.shape[0] if is_separable(graph) else 1


def is_separable(graph: Graph) -> bool:
    """Whether axis 0 of every tensor is a batch of independent samples, or all samples share the tensor."""
    values = [item.value for item in graph.inputs] + [value for node in graph.nodes for value in node.outputs]
    if not graph.inputs or not all(value.known_type for value in values) or not values[0].rank:
        return False
    shared = shared_values(graph)
    own = [value for value in values if value not in shared]
    if any(value.constant or value in shared for _, value in graph.outputs) or not all(
        value.rank for value in own
    ):
        return False
    nodes = (node.with_values(shared) for node in graph.nodes if node.output not in shared)
    if not all(traits_of(node).separable(node) for node in nodes):
        return False
    return all(alike(value.shape[0], own[0].shape[0]) for value in own)


def shared_values(graph: Graph) -> dict[Value, Value]:
    """Those that depend only on sizes other than the batch's, such as positions. Each gets a constant."""
    batch, shared = graph.inputs[0].value.shape[0], dict[Value, Value]()
    names = {name for size in sizes_in([batch]) for name in size.symbols}
    for node in graph.nodes:
        is_of_sizes = primitive(node.op).foldable and all(
            value.constant or value in shared for value in node.operands
        )
        if is_of_sizes and all(names.isdisjoint(size.symbols) for size in sizes_in(node.attrs)):
            shared |= {value: Value(value.type, Constant.of(0)) for value in node.outputs}
    return shared


def takes_any_batch(graph: Graph) -> bool:
    """Whether it is separable but for its quantization, which has no batch size built in."""
    editor = Editor(graph)
    for node in editor.walk():
        if node.op not in ("dequantize", "dequantize_blocks"):
            continue
        if all(value.constant for value in node.operands):
            [weight] = fold(primitive(node.op), node.inputs, node.attrs, [node.output.type])
            editor.replace(node.output, weight)
        elif node.op == "dequantize" and (rounding := graph.made_by(node.operands[0], "quantize")):
            editor.replace(node.output, rounding.operands[0])
    return is_separable(specialize(editor.finish(), [item.value.type for item in graph.inputs]))


def for_any_batch(graph: Graph) -> Graph:
    """A graph whose batch is separable, to be specialized again for another batch size."""

    def rebatched(node: Node) -> Node:
        if node.op not in ("reshape", "broadcast_to") or node.output in shared:
            return node
        op, first = ("reshape", -1) if node.op == "reshape" else ("expand", None)
        return replace(node, op=op, attrs={"shape": (first, *node.output.shape[1:])})

    values, shared = (item.value for item in graph.inputs), shared_values(graph)
    single = {value: Value(value.type.with_shape([1, *value.shape[1:]])) for value in values}
    return replace(graph, nodes=tuple(map(rebatched, graph.nodes))).with_values(single)
