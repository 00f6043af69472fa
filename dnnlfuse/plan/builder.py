"""A plan under construction: where each value lies, and the steps so far."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from dnnlfuse.graph import Array, Graph, Node, Origin, TensorType, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import products_in
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields, fill
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.attributes import Attributes
from dnnlfuse.onednn.faults import fault_in
from dnnlfuse.onednn.primitive import Implementation, Primitive
from dnnlfuse.onednn.problem import Problem
from dnnlfuse.plan.concats import InPlaceConcats
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Pack, Proposal, Read, Scratch
from dnnlfuse.plan.steps import (
    Buffer,
    FixedQuantization,
    NativeCall,
    NumpyCall,
    Operand,
    PrimitiveCall,
    Quantization,
    Step,
    Tensor,
    precision_of,
)
from dnnlfuse.plan.weights import WeightStore, reorder_between
from dnnlfuse.sizes import Size, example
from dnnlfuse.target import Target

_T = TypeVar("_T")


class PlanBuilder:
    def __init__(self, graph: Graph, weights: WeightStore, target: Target, channel_block: int) -> None:
        self.graph, self.target = graph, target
        self.channel_block = channel_block
        """The block of this plan's float convolutions, or 0 for channels last."""
        self.steps: list[Step] = []
        self.concats = InPlaceConcats(graph)
        self._weights = weights
        self._homes: dict[Value, list[Tensor]] = defaultdict(list)
        """Where a value was made, then its copies in other layouts."""
        self._reads_due = Counter(value for node in graph.nodes for value in node.operands)
        self._reads_due.update(output.value for output in graph.outputs)
        self._buffer_reads_due: Counter[Buffer] = Counter()

    def place(self, value: Value, tensor: Tensor) -> None:
        self._homes[value].append(tensor)
        self._buffer_reads_due[tensor.buffer] += self._reads_due[value]

    def keep(self, *values: Value) -> None:
        """Never overwrite these: steps that are yet to come read them on another value's behalf."""
        self._buffer_reads_due.update(self.tensor(value).buffer for value in values)

    def note_lowered(self, node: Node) -> None:
        """The node has now read its inputs for the last time."""
        for value in node.operands:
            self._reads_due[value] -= 1
            self._buffer_reads_due.subtract(tensor.buffer for tensor in self._homes[value])

    def tensor(self, value: Value) -> Tensor:
        """The value as it lies now."""
        if value.constant and not self._homes[value]:
            self.place(value, Tensor(self._weights.plain(value.constant), Layout.plain(value.type)))
        return self._homes[value][0]

    def layout_of(self, value: Value) -> Layout:
        return Layout.plain(value.type) if value.constant else self.tensor(value).layout

    def fixed_quantization(self, value: Value) -> FixedQuantization | None:
        quantization = None if value.constant else self.tensor(value).quantization
        return quantization.fixed if quantization else None

    def standard_layouts(self, value: Value) -> list[Layout]:
        """The layouts in which a primitive may read a value, starting with any that spares a conversion."""
        current = self.layout_of(value)
        usual = dict.fromkeys([Layout.channels_last(value.type), Layout.plain(value.type)])
        if current.block:
            return [current.holding(value.dtype), *usual]
        return sorted(usual, key=lambda layout: not layout.holding(current.dtype).matches(current))

    def is_expendable(self, value: Value) -> bool:
        """Whether the one read that is due may overwrite the value: it is ours, and dead under every view."""
        if value.constant:
            return False
        buffer = self.tensor(value).buffer
        return buffer.is_writable and self._buffer_reads_due[buffer] == 1

    def read(self, value: Value, layout: Layout) -> Tensor:
        """The value in this layout, converted once if need be."""
        if value.constant and not layout.matches(Layout.plain(value.type)):
            return Tensor(
                self._weights.packed(value.constant, Layout.plain(value.type), layout.descriptor), layout
            )
        for tensor in (self.tensor(value), *self._homes[value]):
            if tensor.layout.matches(layout):
                return replace(tensor, layout=layout)
        self.place(value, copy := self.copy(value, layout))
        return copy

    def read_strided(self, value: Value, as_stored: bool = False) -> Tensor:
        """The value in a layout that NumPy can address; as codes if it is stored so and that is asked for."""
        layout = self.layout_of(value)
        if layout.block or (layout.dtype != value.dtype and not as_stored):
            layout = Layout.channels_last(layout.type if as_stored else value.type)
        return self.read(value, layout)

    def copy(self, value: Value, layout: Layout) -> Tensor:
        """A copy that nothing else refers to. Codes are dequantized if `layout` is of floats."""
        source = self.tensor(value)
        keeps_type = source.layout.dtype == layout.dtype
        if not keeps_type and not self.converts_in_one_step(source.layout, layout, source.quantization):
            source = self.read(value, layout.holding(source.layout.dtype))
        elif not source.layout.suits_onednn and (layout.block or not keeps_type):
            source = self.read(value, Layout.channels_last(source.layout.type))
        result = Tensor.fresh(layout, source.quantization if keeps_type else None)
        detail = f"{source.layout.name} to {layout.name}"
        if source.layout.suits_onednn:
            self._add_reorder(source, result.operand(), detail, retypes=not keeps_type)
        else:
            self._add_numpy_copy(source, result, detail)
        return result

    def converts_in_one_step(self, source: Layout, result: Layout, *applied: Quantization | None) -> bool:
        """Whether one reorder may change both the type and the layout."""
        has_zero_point = any(each and each.has_zero_point for each in applied)
        problem = Problem("reorder", source.spec, result.spec, has_zero_point=has_zero_point)
        return not fault_in(problem, self.target.platform)

    def copy_into(self, value: Value, place: Tensor, origins: tuple[Origin, ...]) -> None:
        source = self.tensor(value)
        if not source.layout.suits_onednn or source.quantization:
            source = self.read(value, Layout.channels_last(value.type))
        self._add_reorder(source, place.operand(), "", retypes=source.layout.dtype != value.dtype)
        self.steps[-1] = replace(self.steps[-1], op="concat", origins=origins, detail="one part")

    def accept(self, proposal: Proposal, nodes: tuple[Node, ...]) -> None:
        """Add the step that runs `nodes` as proposed, after any conversions that it needs."""
        implementation = proposal.implementation
        assert implementation is not None
        operands = {
            arg: self._operand(implementation, arg, source) for arg, source in proposal.sources.items()
        }
        result = (
            self._accumulator(proposal.addend, proposal.result)
            if proposal.addend
            else Tensor.fresh(proposal.result, proposal.quantization)
        )
        operands[Arg.DST] = result.operand(implementation.descriptor(Arg.DST))
        for argument, value in zip_longest(proposal.further_results, nodes[0].outputs[1:]):
            descriptor = implementation.descriptor(argument)
            operands[argument] = Operand(Buffer(descriptor.size), 0, descriptor)
            if value:
                self.place(value, Tensor(operands[argument].buffer, Layout.plain(value.type)))
        step = _step(nodes, "onednn", implementation.name, proposal, result.layout.name)
        self._add_primitive(step, implementation, operands)
        self.place(nodes[-1].output, result)

    def accept_native(self, proposal: NativeProposal, nodes: tuple[Node, ...], op: str = "") -> None:
        """The step is named after its first node, unless `op` is given."""
        kernel, output = proposal.microkernel, nodes[-1].output
        result = functools.cache(lambda: self._native_result(proposal, output))
        call = self.native_call(kernel, proposal.fields, result)
        detail = ", ".join(filter(None, [result().layout.name, proposal.detail]))
        step = _step(nodes, "native", kernel.label, proposal, detail)
        self.steps.append(replace(step, op=op or step.op, call=call))
        for value, tensor in {output: result(), **proposal.further_results}.items():
            self.place(value, tensor)

    def native_call(self, kernel: Microkernel, fields: Fields, result: Callable[[], Tensor]) -> NativeCall:
        """`result` is asked last, when the operands have been brought into their layouts."""
        arguments = kernel.arguments()
        later = fill(arguments, {**fields, "threads": self.target.threads, "result": result})
        sizes = {offset: size for offset, size in later.items() if isinstance(size, Size)}
        tensors = {offset: self._pointee(each) for offset, each in later.items() if offset not in sizes}
        return NativeCall(kernel, bytes(arguments), tensors, sizes)

    def first_choice(self, key: Hashable, choose: Callable[[], _T]) -> _T:
        """What the model's first plan chose, for a choice that would pack or read a weight again."""
        if key not in self._weights.choices:
            self._weights.choices[key] = choose()
        return self._weights.choices[key]  # type: ignore[no-any-return]

    def _pointee(self, pointer: Read | Scratch | Tensor | Callable[[], Tensor]) -> Tensor:
        if isinstance(pointer, Read):
            return self.read(*pointer)
        if isinstance(pointer, Scratch):
            return Tensor.fresh(Layout.plain(TensorType((pointer.nbytes,), UINT8)))
        return pointer if isinstance(pointer, Tensor) else pointer()

    def _native_result(self, proposal: NativeProposal, output: Value) -> Tensor:
        layout, spent = proposal.result, proposal.may_overwrite
        if place := self.concats.take_place(output, layout):
            return place
        assert Layout(*example((layout.shape, layout.dtype, layout.strides))).is_dense, (
            "only a place in a concatenation has gaps"
        )
        if spent and self.is_expendable(spent) and self.layout_of(spent).matches(layout):
            return self._accumulator(spent, layout)
        return Tensor.fresh(layout, proposal.quantization)

    def _operand(self, implementation: Implementation, argument: int, source: Read | Pack) -> Operand:
        if isinstance(source, Read):
            tensor = self.read(*source)
            return tensor.operand(implementation.descriptor(argument) if argument < Arg.SCALES else None)
        wanted = implementation.descriptor(argument)
        if source.value.constant:
            return Operand(self._weights.packed(source.value.constant, source.plain, wanted), 0, wanted)
        plain = replace(self.read(*Read.plain(source.value)), layout=source.plain)
        packed = Operand(Buffer(wanted.size), 0, wanted)
        self._add_reorder(plain, packed, "packs computed weights")
        return packed

    def _accumulator(self, addend: Value, layout: Layout) -> Tensor:
        if self.is_expendable(addend) and self.layout_of(addend).matches(layout):
            return replace(self.tensor(addend), layout=layout, quantization=None)
        return replace(self.copy(addend, layout), quantization=None)

    def _add_reorder(self, source: Tensor, result: Operand, detail: str, retypes: bool = False) -> None:
        parameters = source.quantization.arguments(Arg.SRC) if source.quantization and retypes else {}
        attributes = Attributes(masks=dict.fromkeys(parameters, 0))
        implementation = reorder_between(source.layout.descriptor, result.descriptor, attributes)
        operands = {arg: self.tensor(value).operand() for arg, value in parameters.items()}
        op, precision = "dequantize" if parameters else "reorder", precision_of(source.layout.dtype)
        step = Step(op, "onednn", implementation.name, precision, detail=detail)
        self._add_primitive(step, implementation, {Arg.SRC: source.operand(), Arg.DST: result, **operands})

    def _add_numpy_copy(self, source: Tensor, result: Tensor, detail: str) -> None:
        call, precision = NumpyCall(_copy, (source, result), {}), precision_of(result.layout.dtype)
        self.steps.append(Step("reorder", "numpy", "numpy", precision, detail=detail, call=call))

    def _add_primitive(
        self, step: Step, implementation: Implementation, operands: Mapping[int, Operand]
    ) -> None:
        scratch = implementation.descriptor(Arg.SCRATCHPAD)
        if scratch.size:
            operands = {**operands, Arg.SCRATCHPAD: Operand(Buffer(scratch.size), 0, scratch)}
        self.steps.append(replace(step, call=PrimitiveCall(Primitive(implementation), operands)))


def _step(
    nodes: Sequence[Node], engine: str, impl: str, proposal: Proposal | NativeProposal, detail: str
) -> Step:
    op, post_ops, precision = nodes[0].op, proposal.post_ops, proposal.precision
    if nodes[-1].op == "quantize" and not origins_of(nodes):  # The quantizer's gains and shifts come first.
        op, post_ops, precision = "quantize", (), "int8"
    step = Step(op, engine, impl, precision, origins_of(nodes), post_ops, detail)
    return replace(step, shape=proposal.result.shape, products=sum(map(products_in, nodes)))


def _copy(attrs: object, source: Array, result: Array) -> None:
    np.copyto(result, source)
