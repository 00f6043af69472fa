"""A builder whose nodes become ONNX nodes.

A value's type holds for every call of the file: a size is a plain number only where it cannot be another.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import onnx

from dnnlfuse.formats.onnx.export.emitter import Emitter, Operand
from dnnlfuse.formats.onnx.export.forks import Form, RanksDiffer, forked
from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.tensor_types import Misfit, element_type, plain_sizes
from dnnlfuse.graph import Graph, Input, Node, TensorType, Value
from dnnlfuse.graph.graph import Origin
from dnnlfuse.graph.registry import OPERATORS, Composite, ContentsNeeded, Operator, OutOfRangeError

__all__ = ["Operand", "Writer", "element_type", "writes", "writes_if_needed"]

_Function = TypeVar("_Function", bound=Callable[..., Operand | Sequence[Operand]])
WRITERS: dict[str, Callable[..., Operand | Sequence[Operand]]] = {}
_SPELLED_OUT_FIRST: set[str] = set()
_MOST_REPEATED_NODES = 10_000  # Each fork doubles the nodes after it.


def writes(*ops: str) -> Callable[[_Function], _Function]:
    """The function takes a `Writer`, then the operator's own arguments. It returns the results.

    If it declines a composite, that is spelled out.
    """

    def declare(function: _Function) -> _Function:
        WRITERS.update(dict.fromkeys(ops, function))
        return function

    return declare


def writes_if_needed(*ops: str) -> Callable[[_Function], _Function]:
    """As `writes`, for where the composite cannot be spelled out, since that reads sizes or contents."""
    _SPELLED_OUT_FIRST.update(ops)
    return writes(*ops)


class Writer(Emitter):
    def __init__(self, opset: int) -> None:
        super().__init__(opset)
        self.culprit: tuple[Origin, ...] = ()
        """The node at which writing last failed."""
        self._failure: BaseException | None = None
        self._spare_nodes = _MOST_REPEATED_NODES
        self._producers: dict[Value, Node] = {}

    def input(self, name: str, dtype: Any, shape: Sequence[int | None]) -> Value:
        return self.value(name, shape, dtype)

    def add(
        self, op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], outputs: int = 1
    ) -> tuple[Value, ...]:
        operator, is_known = OPERATORS[op], all(x is None or x.constant or x.sizes for x in inputs)
        try:
            if isinstance(operator, Operator):
                return self._primitive(operator, inputs, attrs, outputs, is_known)
            forms = [lambda: self.spelled_out(op, *inputs, **attrs)]
            if op in WRITERS:
                at = int(is_known or op in _SPELLED_OUT_FIRST)
                forms.insert(at, lambda: self._written(op, inputs, attrs, outputs))
            return self._first_of(forms)[:outputs]
        except RanksDiffer as choice:
            if choice.has_left_its_operator:  # Its forms are those of a part, and do not give our results.
                raise SizesNeeded from choice
            choice.has_left_its_operator = True
            raise
        except (ValueError, OutOfRangeError) as error:
            raise Misfit(str(error)) from error

    def _first_of(self, forms: Sequence[Callable[[], tuple[Value, ...]]]) -> tuple[Value, ...]:
        origins, refusals = self.origins, list[tuple[Exception, tuple[Origin, ...]]]()
        for form in forms:
            try:
                return form()
            except (SizesNeeded, NotImplementedError) as refusal:
                refusals.append((refusal, self._blame(refusal)))
                self.origins = origins
        # A refusal that a body caused says most, and one that fixed sizes may mend comes next.
        self._failure, self.culprit = max(
            refusals,
            key=lambda each: (
                each[1] != origins,
                *(isinstance(each[0], k) for k in (RanksDiffer, SizesNeeded)),
            ),
        )
        raise self._failure

    def _blame(self, error: BaseException) -> tuple[Origin, ...]:
        if error is not self._failure:
            self._failure, self.culprit = error, self.origins
        return self.culprit

    def _primitive(
        self,
        operator: Operator,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any],
        outputs: int,
        is_known: bool,
    ) -> tuple[Value, ...]:
        types: Sequence[TensorType] = ()
        with suppress(SizesNeeded):  # Where our rule compares free sizes, ONNX's rules serve.
            types = operator.output_types([x and x.type for x in inputs], attrs)[:outputs]
            if is_known and operator.foldable and (folded := self._folded(operator, inputs, attrs, types)):
                return folded
        if operator.name not in WRITERS:
            raise NotImplementedError(f"there is no ONNX form of {operator.name}")
        return self._written(operator.name, inputs, attrs, outputs, types)

    def _written(
        self,
        op: str,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any],
        outputs: int,
        types: Sequence[TensorType] = (),
    ) -> tuple[Value, ...]:
        try:
            _signature(op).bind(self, *inputs, **attrs)
        except TypeError as error:
            raise NotImplementedError(f"there is no ONNX form of this form of {op}") from error
        written = WRITERS[op](self, *inputs, **attrs)
        parts = [written] if isinstance(written, Value | str) else written[:outputs]
        results = tuple(map(self._result, parts, [*types, *[None] * len(parts)]))
        node = Node(op, tuple(inputs), results, attrs)
        self._producers |= {result: node for result in results if result not in inputs}
        return results

    def _result(self, part: Operand, type: TensorType | None) -> Value:
        """A writer that gives a value has settled its shape."""
        if type is None or isinstance(part, Value):
            found = self.value(part)
        else:
            found = self.value(part, type.shape, self.types.dtype(part) or type.dtype)
        return self.cast(found, type.dtype) if type else found

    def spelled_out(self, op: str, /, *inputs: Value | None, **attrs: Any) -> tuple[Value, ...]:
        operator = OPERATORS[op]
        assert isinstance(operator, Composite)
        try:
            results = operator.expand(self, *inputs, **attrs)
        except ContentsNeeded as need:
            raise SizesNeeded from need
        return (results,) if isinstance(results, Value) else tuple(results)

    def made_by(self, value: Value, *ops: str) -> Node | None:
        node = self._producers.get(value)
        return node if node and node.op in ops else None

    def replay(self, graph: Graph, inputs: Sequence[Value], is_last: bool = False) -> dict[Value, Value]:
        """If the graph `is_last`, its outputs are the file's."""
        new = {item.value: value for item, value in zip(graph.inputs, inputs, strict=True)}
        for at, node in enumerate(graph.nodes):
            self.origins = node.origins
            operands = [value and new.get(value, value) for value in node.inputs]
            try:
                try:
                    results = self.add(node.op, operands, node.attrs, len(node.outputs))
                except RanksDiffer as choice:
                    rest = replace(graph, nodes=graph.nodes[at + 1 :])
                    return self._for_each_form(choice.forms, node, rest, new, is_last)
            except Exception as error:
                self._blame(error)
                raise
            new.update(zip(node.outputs, results, strict=True))
        return new

    def _for_each_form(
        self, forms: Sequence[Form], node: Node, rest: Graph, new: Mapping[Value, Value], is_last: bool
    ) -> dict[Value, Value]:
        def follow(results: Sequence[Value]) -> list[Value]:
            known = {**new, **dict(zip(node.outputs, results, strict=False))}
            graph = replace(rest, inputs=tuple(Input("", x) for x in known))
            return self.results_of(graph, list(known.values()), is_last)

        self._spare_nodes -= (len(forms) - 1) * (1 + len(rest.nodes))
        if self._spare_nodes < 0:
            raise SizesNeeded
        self.origins = node.origins
        return dict(zip((x for _, x in rest.outputs), forked(self, forms, follow, is_last), strict=True))

    def results_of(self, graph: Graph, inputs: Sequence[Value], is_last: bool = False) -> list[Value]:
        origins, new = self.origins, self.replay(graph, inputs, is_last)
        self.origins = origins
        return [new.get(value, value) for _, value in graph.outputs]

    def body(
        self, graph: Graph, own: Sequence[tuple[Any, Sequence[int | None]]], captured: Sequence[Value]
    ) -> tuple[onnx.GraphProto, list[TensorType]]:
        """`own` has the element type and the shape of each input that it declares. Also types its outputs."""
        with self.nested() as nodes:
            inputs = [self.input(self.tensor_names.claim(f"{self.stem}/input"), *type) for type in own]
            results = self.results_of(graph, [*inputs, *captured])
            given = [self.value(self.emit("Identity", value)) for value in results]
        taken, given_back = (
            [declaration(self.name_of(x), x.type) for x in values] for values in (inputs, given)
        )
        return onnx.helper.make_graph(nodes, self.stem or "body", taken, given_back), [
            x.type for x in results
        ]


def declaration(name: str, type: TensorType) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, element_type(type.dtype), plain_sizes(type.shape))


@functools.cache
def _signature(op: str) -> inspect.Signature:
    return inspect.signature(WRITERS[op])
