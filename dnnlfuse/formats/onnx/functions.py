"""Operators that are defined by a body of other operators: a model's own, or the standard's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, defs


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def standard_function(
    node: NodeProto, opset: int, input_types: Callable[[], Sequence[TypeProto]]
) -> FunctionProto | None:
    """The standard's body for this node. Some bodies depend on the inputs' types."""
    try:
        schema: Any = defs.get_schema(node.op_type, opset, domain_of(node.domain))
    except defs.SchemaError:
        return None
    if versions := schema.function_opset_versions:
        body = schema.get_function_with_opset_version(_nearest(versions, opset))
    elif versions := schema.context_dependent_function_opset_versions:
        types = [type.SerializeToString() for type in input_types()]
        body = schema.get_context_dependent_function_with_opset_version(
            _nearest(versions, opset), node.SerializeToString(), types
        )
    else:
        return None
    function = FunctionProto.FromString(body)
    function.attribute_proto.extend(
        attribute.default_value for attribute in schema.attributes.values() if attribute.default_value.type
    )
    return function if function.node else None


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def body_for(function: FunctionProto, call: NodeProto) -> GraphProto:
    """The function's nodes, with the call's attributes in place of the references to them."""
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    body = GraphProto(node=function.node)
    _resolve(body.node, given)
    return body


def _resolve(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    for node in nodes:
        for index, attribute in reversed(list(enumerate(node.attribute))):
            name, reference = attribute.name, attribute.ref_attr_name
            if not reference:
                _resolve(attribute.g.node, given)
            elif reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            else:
                del node.attribute[index]


def inferred_types(
    graph: GraphProto, outer: Mapping[str, TypeProto], opsets: Mapping[str, int], model: onnx.ModelProto
) -> dict[str, TypeProto]:
    """By ONNX's own inference, on a copy of the graph that holds no weights."""
    types = dict(outer) | {value.name: value.type for value in graph.input}
    types |= {t.name: onnx.helper.make_tensor_type_proto(t.data_type, t.dims) for t in graph.initializer}
    inputs = [onnx.helper.make_value_info(name, type) for name, type in types.items()]
    light = onnx.ModelProto(
        ir_version=onnx.IR_VERSION,
        graph=GraphProto(node=graph.node, input=inputs),
        opset_import=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()],
        functions=model.functions,
    )
    try:
        found = onnx.shape_inference.infer_shapes(light).graph.value_info
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(f"the types of its inputs cannot be inferred: {error}") from error
    return types | {value.name: value.type for value in found}
