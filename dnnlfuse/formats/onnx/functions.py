"""Operators that are defined by a body of other operators: a model's own, or the standard's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, defs

_EXPERIMENTAL_BEFORE = {"ThresholdedRelu": 10}  # The onnx package no longer knows the earlier form.


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in owner.opset_import}


def standard_function(
    node: NodeProto, opset: int, input_types: Callable[[], Sequence[TypeProto]]
) -> FunctionProto | None:
    """The standard's body for this node. Some bodies depend on the inputs' types."""
    opset = max(opset, _EXPERIMENTAL_BEFORE.get(node.op_type, 0))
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


def has_body_for_some_types(node: NodeProto, opset: int) -> bool:
    name, domain = node.op_type, domain_of(node.domain)
    if not defs.has(name, opset, domain):
        return False
    schema: Any = defs.get_schema(name, opset, domain)
    return bool(schema.has_context_dependent_function)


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
