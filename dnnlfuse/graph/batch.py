"""Whether a typed graph treats each sample of a batch on its own, and the same graph for fewer samples."""

from __future__ import annotations

from dataclasses import replace

from dnnlfuse.graph.builder import fold
from dnnlfuse.graph.editor import Editor
from dnnlfuse.graph.graph import Graph, Node, Output
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.graph.registry import primitive
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.graph.values import Value


def separable_batch(graph: Graph) -> int:
    """The batch size if the graph is separable, and otherwise 1."""
    return graph.inputs[0].value.shape[0] if is_separable(graph) else 1


def is_separable(graph: Graph) -> bool:
    """Whether axis 0 of every tensor is a batch of independent samples."""
    values = [item.value for item in graph.inputs] + [value for node in graph.nodes for value in node.outputs]
    if not graph.inputs or not all(value.known_type for value in values):
        return False
    sizes = {value.shape[:1] for value in values}
    if len(sizes) != 1 or sizes == {()} or any(value.constant for _, value in graph.outputs):
        return False
    return all(traits_of(node).separable(node) for node in graph.nodes)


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


def with_batch(graph: Graph, batch: int) -> Graph:
    """A graph whose batch is separable, for another batch size."""
    resized: dict[Value, Value] = {}

    def resize(value: Value) -> Value:
        if value.constant is None and value not in resized:
            resized[value] = Value(value.type.with_shape([batch, *value.shape[1:]]))
        return resized.get(value, value)

    def rebatched(node: Node) -> Node:
        inputs, outputs = (
            tuple(value and resize(value) for value in node.inputs),
            tuple(map(resize, node.outputs)),
        )
        attrs = {"shape": outputs[0].shape} if node.op == "reshape" else node.attrs
        return replace(node, inputs=inputs, outputs=outputs, attrs=attrs)

    return replace(
        graph,
        inputs=tuple(replace(item, value=resize(item.value)) for item in graph.inputs),
        nodes=tuple(map(rebatched, graph.nodes)),
        outputs=tuple(Output(name, resize(value)) for name, value in graph.outputs),
    )
