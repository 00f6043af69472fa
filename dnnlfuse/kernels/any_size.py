"""Lowering for a family of shapes. It has no oneDNN primitive, since one holds for a single shape.

What our C kernels cannot run becomes a late step, which is lowered again for a call's own sizes.
"""

from __future__ import annotations

from dataclasses import replace

from dnnlfuse.graph import Graph, Input, Node, Output, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.queries import is_int8, products_in, traits_of
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import LateCall, Step, Tensor
from dnnlfuse.selectors import Chain


def add_late(plan: PlanBuilder, chain: Chain) -> None:
    """The chain becomes a graph of its own, which reads its operands as they lie here."""
    results = chain.nodes[-1].outputs
    inputs, nodes = _operands_of(plan, chain)
    # Kernels take more care over what the user gets, so no other result may look like that.
    ends = {x: Node("identity", (x,), (Value(x.type),)) for x in results if not plan.graph.is_output(x)}
    graph = Graph(
        tuple(Input("", value, value.dtype) for value in inputs),
        (*nodes, *chain.nodes, *ends.values()),
        tuple(Output("", ends[x].output if x in ends else x) for x in results),
    )
    outputs = [Tensor.fresh(_late_layout(plan, chain.head, value)) for value in results]
    step = Step(
        chain.head.op,
        "onednn",
        "chosen for each size",
        "int8" if is_int8(chain.head) else "f32",
        origins_of(chain.nodes),
        tuple(link.op for link in chain.links),
        call=LateCall(graph, (*inputs.values(), *outputs)),
    )
    plan.steps.append(replace(step, shape=chain.output.shape, products=sum(map(products_in, chain.nodes))))
    for value, tensor in zip(results, outputs, strict=True):
        plan.place(value, tensor)


def _operands_of(plan: PlanBuilder, chain: Chain) -> tuple[dict[Value, Tensor], list[Node]]:
    """Where each lies, and the nodes that give a meaning to those that are stored as codes."""
    inputs: dict[Value, Tensor] = {}
    nodes: list[Node] = []
    waiting = [value for node in chain.nodes for value in node.operands]
    seen = {value for node in chain.nodes for value in node.outputs}
    for value in waiting:
        if value.constant or value in seen:
            continue
        seen.add(value)
        if codes := (tensor := plan.tensor(value)).quantization:
            inputs[stored := Value(tensor.layout.type)] = replace(tensor, quantization=None)
            nodes.insert(0, Node("dequantize", (stored, codes.scale, codes.zero_point), (value,)))
            waiting += codes.scale, codes.zero_point
        else:
            inputs[value] = tensor
    return inputs, nodes


def _late_layout(plan: PlanBuilder, head: Node, result: Value) -> Layout:
    """The one that oneDNN's kernel is likely to write."""
    x, traits = head.operands[0], traits_of(head)
    if traits.window or head.op == "lrn":
        return Layout.channels_last(result.type)
    follows_operand = x.rank == result.rank and not (traits.products or head.op == "rnn")
    return plan.standard_layouts(x)[0].like(result.type) if follows_operand else Layout.plain(result.type)
