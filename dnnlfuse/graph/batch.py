"""Whether a typed graph treats each sample of a batch on its own, and the same graph for fewer samples."""

from __future__ import annotations

from dataclasses import replace

from dnnlfuse.graph.builder import fold
from dnnlfuse.graph.editor import Editor
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.graph import Graph, Node, Output
from dnnlfuse.graph.operators import primitive
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.graph.traits import is_per_tensor
from dnnlfuse.graph.values import Value

# These never mix samples, provided that the first operand alone depends on the batch.
_LAYERS = frozenset(
    {"conv", "deconv", "lrn", "max_pool", "avg_pool", "sum_pool", "reshape", "identity", "cast", *ELTWISE}
)
_ALONG_AN_AXIS = frozenset({"batch_norm", "softmax", "log_softmax", "split"})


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
    return all(map(_keeps_samples_apart, graph.nodes))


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


def _keeps_samples_apart(node: Node) -> bool:
    rank = node.output.rank
    if node.op in BINARY or node.op == "prelu":
        return all(
            value.rank < rank or value.shape[0] == 1 if value.constant else value.rank == rank
            for value in node.operands
        )
    if node.op == "concat":
        return bool(node.attrs["axis"] % rank) and not any(value.constant for value in node.operands)
    if not all(value.constant for value in node.operands[1:]):
        return False
    if node.op == "transpose":
        return bool((node.attrs.get("axes") or [-1])[0] == 0)
    if node.op in ("quantize", "dequantize"):
        return is_per_tensor(node)
    if node.op in ("slice", "resample", "reduce"):
        return all(axis % node.operands[0].rank for axis in node.attrs.get("axes") or [0])
    if node.op == "matmul":
        return node.operands[1].rank == 2
    if node.op == "pad":
        return not any(node.attrs["pads"][0])
    if node.op in _ALONG_AN_AXIS:
        return bool(node.attrs["axis"] % rank)
    return node.op in _LAYERS or (node.op in ("fc", "layer_norm") and rank > 1)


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
