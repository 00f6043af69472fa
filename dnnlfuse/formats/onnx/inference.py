"""The types of a graph's tensors by ONNX's own inference. Some of the standard's bodies depend on them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, MutableSequence

import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper

from dnnlfuse.formats.onnx.functions import domain_of
from dnnlfuse.formats.onnx.operators import TRANSLATORS

# ONNX does not know all that we translate. The results of such an operator have the element type of its
# first input, or else of the one listed here.
_TYPED_LIKE = {
    **dict.fromkeys(("DequantizeLinear", "QLinearConcat", "QLinearWhere"), 1),
    **dict.fromkeys(("QuantizeLinear", "EmbedLayerNormalization", "MatMulIntegerToFloat", "QAttention"), 2),
    "SimplifiedLayerNormalization": 1,
    "QGemm": 8,
}
# Where that input is left out.
_OTHERWISE = {"QuantizeLinear": TensorProto.UINT8, "QGemm": TensorProto.FLOAT}
_OTHER_RESULTS = {("EmbedLayerNormalization", 1): TensorProto.INT32}


def inferred_types(
    graph: GraphProto, outer: Mapping[str, TypeProto], opsets: Mapping[str, int], model: onnx.ModelProto
) -> dict[str, TypeProto]:
    """Inference runs on a copy of the graph that holds no weights. What the file declares fills its gaps."""
    types = dict(outer) | {value.name: value.type for value in graph.input}
    types |= {t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in graph.initializer}
    inputs = [helper.make_value_info(name, type) for name, type in types.items()]
    light = onnx.ModelProto(
        ir_version=onnx.IR_VERSION,
        graph=GraphProto(node=graph.node, input=inputs, value_info=_element_types(graph, types)),
        opset_import=[helper.make_opsetid(*entry) for entry in opsets.items()],
        functions=model.functions,
    )
    for nodes in (light.graph.node, *(function.node for function in light.functions)):
        _replace_unknown(nodes, opsets)
    try:
        found = onnx.shape_inference.infer_shapes(light).graph.value_info
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(f"the types of its inputs cannot be inferred: {error}") from error
    return types | {value.name: value.type for value in found}


def _element_types(graph: GraphProto, known: Collection[str]) -> Iterable[onnx.ValueInfoProto]:
    """Without the declared shapes, which are often stale."""
    return (
        helper.make_tensor_value_info(value.name, code, None)
        for value in (*graph.value_info, *graph.output)
        if value.name not in known and (code := value.type.tensor_type.elem_type)
    )


def _replace_unknown(nodes: MutableSequence[NodeProto], opsets: Mapping[str, int]) -> None:
    for index, node in reversed(list(enumerate(nodes))):
        for attribute in node.attribute:
            _replace_unknown(attribute.g.node, opsets)
        domain = domain_of(node.domain)
        is_translated = f"{domain}:{node.op_type}".removeprefix(":") in TRANSLATORS
        if is_translated and not onnx.defs.has(node.op_type, opsets.get(domain, 1), domain):
            stand_ins = [_stand_in(node, at) for at, name in enumerate(node.output) if name]
            del nodes[index]
            for stand_in in stand_ins:
                nodes.insert(index, stand_in)


def _stand_in(node: NodeProto, output: int) -> NodeProto:
    """A standard node that gives the result's element type, and says nothing of its shape."""
    op, result = node.op_type, [node.output[output]]
    like = next(iter(node.input[_TYPED_LIKE.get(op, 0) :]), "")
    if code := _OTHER_RESULTS.get((op, output)) or (not like and _OTHERWISE.get(op)):
        return helper.make_node("Cast", node.input[:1], result, to=code)
    return helper.make_node("Reshape", [like, ""], result)
