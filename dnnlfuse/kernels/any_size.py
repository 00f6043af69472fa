"""Lowering for a family of shapes. It has no oneDNN primitive, since one holds for a single shape.

What our C kernels cannot run becomes a late step, which is lowered again for a call's own sizes.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dnnlfuse.graph import Array, Graph, Input, Node, Origin, Output, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.operators.quantized import dequantize
from dnnlfuse.graph.queries import is_int8, products_in, traits_of
from dnnlfuse.graph.strides import View
from dnnlfuse.kernels.codes import shared_quantization
from dnnlfuse.kernels.native.elementwise import copy_fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import LateCall, NumpyCall, Step, Tensor, precision_of
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import example


class AnySizeBuilder(PlanBuilder):
    def copy(self, value: Value, layout: Layout) -> Tensor:
        source = self.tensor(value)
        result = Tensor.fresh(layout, source.quantization if source.layout.dtype == layout.dtype else None)
        self._add_copy(source, result, f"{source.layout.name} to {layout.name}")
        return result

    def copy_into(self, value: Value, place: Tensor, origins: tuple[Origin, ...]) -> None:
        self._add_copy(self.tensor(value), place, "one part")
        self.steps[-1] = replace(self.steps[-1], op="concat", origins=origins)

    def _add_copy(self, source: Tensor, result: Tensor, detail: str) -> None:
        retypes, kernel = (
            source.layout.dtype != result.layout.dtype,
            self.target.microkernels.get("elementwise"),
        )
        if kernel and source.layout.type.size and (fields := copy_fields(self.target, source, result.layout)):
            op, precision = "dequantize" if retypes else "reorder", precision_of(source.layout.dtype)
            call = self.native_call(kernel, fields, lambda: result)
            self.steps.append(Step(op, "native", kernel.label, precision, detail=detail, call=call))
        elif retypes:
            assert source.quantization
            parameters = map(self.tensor, (source.quantization.scale, source.quantization.zero_point))
            in_numpy = NumpyCall(_dequantize, (source, *parameters, result), {})
            self.steps.append(Step("dequantize", "numpy", "numpy", "int8", detail=detail, call=in_numpy))
        else:
            self._add_numpy_copy(source, result, detail)


def _dequantize(attrs: object, codes: Array, scale: Array, zero_point: Array, result: Array) -> None:
    np.copyto(result, dequantize(codes, scale, zero_point))


def add_concat(plan: PlanBuilder, node: Node) -> bool:
    """Each part is copied to its place. Parts that are codes of one meaning stay codes."""
    output, parts = node.output, [part for part in node.operands if part.type.size]
    if not parts or any(part.dtype != output.dtype for part in parts):
        return False
    largest = max(parts, key=lambda part: (part.constant is None, example(part.type.size)))
    quantization = shared_quantization(plan, parts)
    layout = (
        Layout.plain(output.type)
        if plan.graph.is_output(output)
        else plan.standard_layouts(largest)[0].like(output.type)
    )
    whole = Tensor.fresh(
        layout.holding(plan.layout_of(largest).dtype) if quantization else layout, quantization
    )
    axis, dtype = node.attrs["axis"], whole.layout.dtype
    views = View(layout.shape, layout.strides).split(
        axis=axis, sizes=tuple(part.shape[axis] for part in parts)
    )
    for part, view in zip(parts, views, strict=True):
        place = Tensor(whole.buffer, Layout(view.shape, dtype, view.strides), view.offset * dtype.itemsize)
        plan.copy_into(part, place, node.origins)
    plan.place(output, whole)
    return True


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
