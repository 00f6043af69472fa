"""Translating the nodes of one graph, function body or branch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from onnx import FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, TypeProto

from dnnlfuse.errors import Error, FormatError
from dnnlfuse.formats.onnx import functions
from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.containers import NOT_AT_THE_EDGES, Container, Held, mapped, values_in
from dnnlfuse.formats.onnx.control import CONTROL, Body
from dnnlfuse.formats.onnx.inference import inferred_types
from dnnlfuse.formats.onnx.model_file import ModelFile
from dnnlfuse.formats.onnx.operators import TRANSLATORS
from dnnlfuse.formats.onnx.operators.blocks import dequantize_four_bits
from dnnlfuse.formats.onnx.operators.legacy import translator_for
from dnnlfuse.formats.onnx.operators.sampling import SAMPLERS
from dnnlfuse.formats.onnx.ordering import captured_by, in_running_order, name_of
from dnnlfuse.formats.onnx.sequences import CONTAINER_TRANSLATORS, TAKING_TENSORS
from dnnlfuse.formats.onnx.tensors import FOUR_BIT_TYPES, NO_STRINGS, array_of, four_bit_codes
from dnnlfuse.formats.translation import placeholder, registered_call
from dnnlfuse.graph import Builder, Input, Origin, Value
from dnnlfuse.graph.builder import COMPLAINTS
from dnnlfuse.graph.graph import ADDED_PREFIX
from dnnlfuse.graph.operators.custom import REGISTERED

MAX_DEPTH = 32
MAX_NODES = 1_000_000
"""Counted with every function spelled out."""
_QUANTIZING = ("Mul", "Add", "QuantizeLinear")  # What our quantizer adds before a layer.
# Their translations are for where the standard has no body.
_BODY_FIRST = ("RotaryEmbedding", "CausalConvWithState")
_ON_STRINGS = ("StringConcat", "StringNormalizer", "StringSplit", "RegexFullMatch", "com.microsoft:Tokenizer")
_NO_CLASSICAL_MODELS = (
    "the domain ai.onnx.ml is not supported, since dnnlfuse runs neural networks; "
    "run this part in ONNX Runtime"
)


def _why_not(op: str, node: NodeProto, opset: int) -> str | None:
    """For an operator that has no translation, where there is more to say than that."""
    if node.domain == "ai.onnx.ml":
        return _NO_CLASSICAL_MODELS
    if op in _ON_STRINGS:
        return NO_STRINGS
    if functions.has_body_for_some_types(node, opset):
        return (
            "the standard defines it by its inputs' types, and has no body for these, or they cannot be "
            "inferred; declare them in the graph's value_info"
        )
    return None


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
    containers: dict[str, Container] = field(default_factory=dict)
    """The sequences and optionals. In `values` each has a placeholder, for whatever needs a tensor."""
    outer: Callable[[str], Held] | None = None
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
                if (serial := next(self.node_count)) > MAX_NODES:
                    raise ValueError(f"the model has more than {MAX_NODES:,} nodes")
                for name, result in zip(node.output, self._results(node, serial), strict=False):
                    if name in self.values:
                        raise ValueError(f"{name!r} is assigned twice")
                    if name:
                        self.assign(name, result)
            except Error:
                raise
            except COMPLAINTS as error:
                raise FormatError(
                    f"{self.file.label}: node {name_of(node)!r} ({node.op_type}): {error}"
                ) from error

    def assign(self, name: str, held: Held | None) -> None:
        if isinstance(held, Container):
            self.containers[name] = held
        self.values[name] = self._tensor(held) if held else None

    def held(self, name: str) -> Held:
        if name not in self.values and self.outer:
            return self.outer(name)
        if (held := self.containers.get(name) or self.values.get(name)) is None:
            raise ValueError(f"nothing gives {name!r} a value")
        return held

    def value(self, name: str) -> Value:
        return self.values.get(name) or self._tensor(self.held(name))

    def _tensor(self, held: Held) -> Value:
        if isinstance(held, Value):
            return held
        return placeholder(self.build, values_in(held), 1, NOT_AT_THE_EDGES)[0]

    def _results(self, node: NodeProto, serial: int) -> Sequence[Held]:
        domain = functions.domain_of(node.domain)
        op = f"{domain}:{node.op_type}" if domain else node.op_type
        is_absent = {name: not name or self.values.get(name, ...) is None for name in node.input}
        inputs = [None if is_absent[name] else self.held(name) for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attrs = Attributes(node, self.opsets.get(domain, 1), self.file, serial)
        is_added = node.name.startswith(ADDED_PREFIX) and op in _QUANTIZING
        self.build.origins = origins = self.origins or (() if is_added else (Origin(name_of(node), op),))
        try:
            results = self._operator(op, node, attrs, inputs)
            reason = f"only its first {len(results)} output(s) are supported"
        except NotImplementedError as refusal:
            results, reason = (), f"in its body, {op}: {refusal}" if self.origins else str(refusal)
        self.build.origins = origins
        missing, read = attrs.outputs - len(results), values_in(*inputs)
        return [*results, *placeholder(self.build, read, missing, reason)] if missing > 0 else results

    def _operator(
        self, op: str, node: NodeProto, attrs: Attributes, inputs: list[Held | None]
    ) -> Sequence[Held]:
        if function := self._local_functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node, inputs)
        if op in CONTROL:
            results = CONTROL[op](self.build, attrs, inputs, partial(self._bodies, attrs))
        elif op == "Identity" and len(inputs) == 1 and isinstance(inputs[0], Container):
            results = [inputs[0]]
        elif op in CONTAINER_TRANSLATORS:
            operands: list[Any] = [*inputs[:1], *self._tensors(inputs[1:])]
            if op in TAKING_TENSORS:
                operands = self._tensors(inputs)
            results = CONTAINER_TRANSLATORS[op](self.build, attrs, operands)
        elif op in SAMPLERS and op in REGISTERED:
            return self._registered(op, attrs, inputs)
        elif (op not in TRANSLATORS or op in _BODY_FIRST) and (
            function := functions.standard_function(node, attrs.opset, lambda: self._types_of(node))
        ):
            return self._call(function, node, inputs)
        elif op in TRANSLATORS:
            results = self._translated(op, attrs, self._tensors(inputs))
        else:
            if op not in REGISTERED and (reason := _why_not(op, node, attrs.opset)):
                raise NotImplementedError(reason)
            return self._registered(op, attrs, inputs)
        if unknown := attrs.not_understood():
            raise NotImplementedError(f"the attribute {unknown[0]!r} is not understood")
        return results

    def _tensors(self, inputs: Sequence[Held | None]) -> list[Value | None]:
        return [self._tensor(held) if held else None for held in inputs]

    def _translated(self, op: str, attrs: Attributes, inputs: list[Value | None]) -> Sequence[Value]:
        if op.endswith("DequantizeLinear") and len(inputs) > 1 and inputs[0] in self.four_bit:
            return [dequantize_four_bits(self.build, attrs, *(x and self.four_bit.get(x, x) for x in inputs))]
        return translator_for(op, attrs)(self.build, attrs, inputs)

    def _registered(self, op: str, attrs: Attributes, inputs: Sequence[Held | None]) -> Sequence[Value]:
        return registered_call(self.build, op, self._tensors(inputs), attrs.as_python, attrs.outputs)

    def _call(self, function: FunctionProto, node: NodeProto, inputs: Sequence[Held | None]) -> list[Held]:
        # A graph that is passed in, as to SequenceMap, may read what is around the call.
        captured = set(captured_by(node)) - {""}
        own = {*function.input, *(name for inner in function.node for name in inner.output)}
        if hidden := captured & own:
            raise NotImplementedError(f"its graph reads {min(hidden)!r}, a name that its body uses too")

        def outer_types() -> dict[str, TypeProto]:
            around = {name: self._types[name] for name in captured if name in self._types}
            return around | dict(zip(function.input, self._types_of(node), strict=False))

        body = replace(
            self,
            graph=functions.body_for(function, node),
            opsets={**self.opsets, **functions.opsets_of(function)},
            values={},
            containers={},
            outer=self.held if captured else None,
            outer_types=outer_types,
            origins=self.build.origins,
            depth=self.depth + 1,
        )
        for name, held in itertools.zip_longest(function.input, inputs[: len(function.input)]):
            body.assign(name, held)
        body.translate_nodes()
        # A body may leave out a result that the call does not ask for, and still give later ones.
        [absent] = placeholder(self.build, [], 1, "its body does not give this output")
        return [body.held(name) if name in body.values else absent for name in function.output]

    def _bodies(
        self, attrs: Attributes, *keys: str, forms: Sequence[Held | None] = ()
    ) -> tuple[list[Body], dict[Value, Value]]:
        captured: dict[Value, Value] = {}

        def capture(value: Value) -> Value:
            return value if value.constant or value in self.four_bit else captured.setdefault(value, Value())

        def outer(name: str) -> Held:
            return mapped(self.held(name), capture)

        return [self._branch(attrs.graph(key), outer, forms) for key in keys], captured

    def _branch(self, graph: GraphProto, outer: Callable[[str], Held], forms: Sequence[Held | None]) -> Body:
        origins = self.build.origins
        branch = replace(
            self,
            graph=graph,
            build=_Recorder(),
            values={},
            containers={},
            outer=outer,
            outer_types=lambda: self._types,
            depth=self.depth + 1,
        )
        branch.load_initializers()
        branch.build.origins = origins
        inputs: list[Input] = []
        names = [item.name for item in graph.input if item.name not in branch.values]
        for name, form in itertools.zip_longest(names, forms[: len(names)]):
            branch.assign(name, held := mapped(form or Value(), lambda _: Value()))
            inputs += (Input(name, value) for value in values_in(held))
        branch.translate_nodes()
        branch.build.origins = origins
        results = [value.name for value in graph.output]
        return Body(branch.build, inputs, results, list(map(branch.held, results)))

    def _types_of(self, node: NodeProto) -> list[TypeProto]:
        return [self._types.get(name, TypeProto()) for name in node.input]

    @cached_property
    def _types(self) -> dict[str, TypeProto]:
        return inferred_types(self.graph, self.outer_types(), self.opsets, self.file.proto)

    @cached_property
    def _local_functions(self) -> dict[tuple[str, str, str], FunctionProto]:
        return {(each.domain, each.name, each.overload): each for each in self.file.proto.functions}
