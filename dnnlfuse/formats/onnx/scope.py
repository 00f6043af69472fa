"""Translating the nodes of one graph, function body or branch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from onnx import FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, TypeProto

from dnnlfuse.errors import Error, FormatError
from dnnlfuse.formats.onnx import functions
from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.control import CONTROL
from dnnlfuse.formats.onnx.model_file import ModelFile
from dnnlfuse.formats.onnx.operators import TRANSLATORS
from dnnlfuse.formats.onnx.operators.blocks import dequantize_four_bits
from dnnlfuse.formats.onnx.operators.legacy import translator_for
from dnnlfuse.formats.onnx.ordering import in_running_order, name_of
from dnnlfuse.formats.onnx.tensors import FOUR_BIT_TYPES, array_of, four_bit_codes
from dnnlfuse.formats.translation import faults_in, placeholder, registered_call
from dnnlfuse.graph import Builder, Graph, Input, Origin, Output, Value
from dnnlfuse.graph.builder import COMPLAINTS
from dnnlfuse.graph.graph import ADDED_PREFIX

MAX_DEPTH = 32
MAX_NODES = 1_000_000
"""Counted with every function spelled out."""
_QUANTIZING = ("Mul", "Add", "QuantizeLinear")  # What our quantizer adds before a layer.


class _Recorder(Builder):
    """Folds nothing, since a branch that is never taken need not fit the constants around it."""

    def add(
        self, op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], outputs: int = 1
    ) -> tuple[Value, ...]:
        return self.record(op, inputs, attrs, [None] * outputs)


@dataclass(frozen=True)
class Scope:
    file: ModelFile
    graph: GraphProto
    opsets: Mapping[str, int]
    build: Builder
    values: dict[str, Value | None] = field(default_factory=dict)
    outer_value: Callable[[str], Value] | None = None
    """For a branch, which may read what is around it."""
    outer_types: Callable[[], Mapping[str, TypeProto]] = dict
    origins: tuple[Origin, ...] = ()
    """Of the node whose body this is."""
    depth: int = 0
    node_count: Iterator[int] = field(default_factory=itertools.count)
    four_bit: dict[Value, Value] = field(default_factory=dict)
    """The codes for each placeholder of a 4-bit initializer. Only DequantizeLinear may read them."""

    def load_initializers(self) -> None:
        tensors: dict[str, TensorProto | SparseTensorProto] = {
            each.name: each for each in self.graph.initializer
        }
        tensors |= {each.values.name: each for each in self.graph.sparse_initializer}
        for name, tensor in tensors.items():
            self.build.origins = (Origin(name, "initializer"),)
            try:
                self.values[name] = self._initial_value(tensor)
            except (*COMPLAINTS, MemoryError) as error:
                raise FormatError(f"{self.file.label}: initializer {name!r}: {error}") from error

    def _initial_value(self, tensor: TensorProto | SparseTensorProto) -> Value:
        try:
            return self.build.constant(array_of(tensor, self.file))
        except NotImplementedError as refusal:
            [value] = placeholder(self.build, [], 1, str(refusal))
        if isinstance(tensor, TensorProto) and tensor.data_type in FOUR_BIT_TYPES:
            self.four_bit[value] = self.build.constant(four_bit_codes(tensor, self.file))
        return value

    def translate_nodes(self) -> None:
        if self.depth > MAX_DEPTH:
            raise ValueError(f"its functions and branches nest more than {MAX_DEPTH} deep")
        for node in in_running_order(self.graph.node):
            try:
                if next(self.node_count) > MAX_NODES:
                    raise ValueError(f"the model has more than {MAX_NODES:,} nodes")
                for name, result in zip(node.output, self._results(node), strict=False):
                    if name in self.values:
                        raise ValueError(f"{name!r} is assigned twice")
                    if name:
                        self.values[name] = result
            except Error:
                raise
            except COMPLAINTS as error:
                raise FormatError(
                    f"{self.file.label}: node {name_of(node)!r} ({node.op_type}): {error}"
                ) from error

    def value(self, name: str) -> Value:
        if name not in self.values and self.outer_value:
            return self.outer_value(name)
        if (value := self.values.get(name)) is None:
            raise ValueError(f"nothing gives {name!r} a value")
        return value

    def _results(self, node: NodeProto) -> Sequence[Value]:
        domain = functions.domain_of(node.domain)
        op = f"{domain}:{node.op_type}" if domain else node.op_type
        is_absent = {name: not name or self.values.get(name, ...) is None for name in node.input}
        inputs = [None if is_absent[name] else self.value(name) for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attrs = Attributes(node, self.opsets.get(domain, 1), self.file)
        is_added = node.name.startswith(ADDED_PREFIX) and op in _QUANTIZING
        self.build.origins = origins = self.origins or (() if is_added else (Origin(name_of(node), op),))
        try:
            results = self._operator(op, node, attrs, inputs)
            reason = f"only its first {len(results)} output(s) are supported"
        except NotImplementedError as refusal:
            results, reason = (), f"in its body, {op}: {refusal}" if self.origins else str(refusal)
        self.build.origins = origins
        missing = attrs.outputs - len(results)
        return [*results, *placeholder(self.build, inputs, missing, reason)] if missing > 0 else results

    def _operator(
        self, op: str, node: NodeProto, attrs: Attributes, inputs: list[Value | None]
    ) -> Sequence[Value]:
        if function := self._local_functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, inputs)
        if op in CONTROL:
            results = CONTROL[op](
                self.build, attrs, inputs, lambda *keys: self._bodies(map(attrs.graph, keys))
            )
        elif (
            op.endswith("DequantizeLinear")
            and op in TRANSLATORS
            and len(inputs) > 1
            and inputs[0] in self.four_bit
        ):
            results = [
                dequantize_four_bits(self.build, attrs, *(x and self.four_bit.get(x, x) for x in inputs))
            ]
        elif op in TRANSLATORS:
            results = translator_for(op, attrs)(self.build, attrs, inputs)
        elif function := functions.standard_function(node, attrs.opset, lambda: self._types_of(node)):
            return self._call(function, node, inputs)
        else:
            return registered_call(self.build, op, inputs, attrs.as_python, attrs.outputs)
        if unknown := attrs.not_understood():
            raise NotImplementedError(f"the attribute {unknown[0]!r} is not understood")
        return results

    def _call(self, function: FunctionProto, node: NodeProto, inputs: Sequence[Value | None]) -> list[Value]:
        body = replace(
            self,
            graph=functions.body_for(function, node),
            opsets={**self.opsets, **functions.opsets_of(function)},
            values=dict(itertools.zip_longest(function.input, inputs[: len(function.input)])),
            outer_value=None,
            outer_types=lambda: dict(zip(function.input, self._types_of(node), strict=False)),
            origins=self.build.origins,
            depth=self.depth + 1,
        )
        body.translate_nodes()
        # A body may leave out a result that the call does not ask for, and still give later ones.
        [absent] = placeholder(self.build, [], 1, "its body does not give this output")
        return [body.value(name) if name in body.values else absent for name in function.output]

    def _bodies(self, graphs: Iterable[GraphProto]) -> tuple[list[Graph], list[Value]]:
        captured: dict[Value, Value] = {}

        def capture(name: str) -> Value:
            value = self.value(name)
            return value if value.constant or value in self.four_bit else captured.setdefault(value, Value())

        branches = [self._branch(graph, capture) for graph in graphs]
        if faults := "; ".join(filter(None, map(faults_in, branches))):
            raise NotImplementedError(f"in a graph that it holds, {faults}")
        shared = tuple(Input("", value) for value in captured.values())
        return [
            replace(branch, inputs=branch.inputs + shared).with_values(
                {item.value: Value() for item in shared}
            )
            for branch in branches
        ], list(captured)

    def _branch(self, graph: GraphProto, capture: Callable[[str], Value]) -> Graph:
        branch = replace(
            self,
            graph=graph,
            build=_Recorder(),
            values={},
            outer_value=capture,
            outer_types=lambda: self._types,
            depth=self.depth + 1,
        )
        branch.load_initializers()
        inputs = tuple(Input(item.name, Value()) for item in graph.input if item.name not in branch.values)
        branch.values.update((item.name, item.value) for item in inputs)
        branch.translate_nodes()
        outputs = tuple(Output(value.name, branch.value(value.name)) for value in graph.output)
        return Graph(inputs, tuple(branch.build.nodes), outputs).pruned()

    def _types_of(self, node: NodeProto) -> list[TypeProto]:
        return [self._types.get(name, TypeProto()) for name in node.input]

    @cached_property
    def _types(self) -> dict[str, TypeProto]:
        return functions.inferred_types(self.graph, self.outer_types(), self.opsets, self.file.proto)

    @cached_property
    def _local_functions(self) -> dict[tuple[str, str, str], FunctionProto]:
        return {(each.domain, each.name, each.overload): each for each in self.file.proto.functions}
