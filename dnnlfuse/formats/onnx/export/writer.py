"""A builder whose nodes become ONNX nodes.

Each node is also typed for sample inputs, which gives its results' ranks and element types. The sample's
sizes stay hidden, unless the file's inputs are fixed at them.
"""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import DTypeLike

from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded, with_free_sizes
from dnnlfuse.graph import Builder, Graph, Node, TensorType, Value
from dnnlfuse.graph.graph import ADDED_PREFIX
from dnnlfuse.graph.registry import OPERATORS, Composite, ContentsNeeded

Operand = Value | str
"""A value, or the name of an ONNX tensor."""
Size = int | str
"""A number, or the name of an int64 vector of one element."""

_Function = TypeVar("_Function", bound=Callable[..., Operand | Sequence[Operand]])
_WRITERS: dict[str, Callable[..., Operand | Sequence[Operand]]] = {}
_CONTROL_WRITERS: dict[str, Callable[..., Any]] = {}


def writes(*ops: str) -> Callable[[_Function], _Function]:
    """The function takes a `Writer`, then the operator's own arguments. It returns the results."""

    def declare(function: _Function) -> _Function:
        _WRITERS.update(dict.fromkeys(ops, function))
        return function

    return declare


def writes_body(op: str) -> Callable[[_Function], _Function]:
    """As `writes`, for an operator with a body, where the data decide what runs."""

    def declare(function: _Function) -> _Function:
        _CONTROL_WRITERS[op] = function
        return function

    return declare


class DependsOnData(NotImplementedError):
    pass


def element_type(dtype: DTypeLike) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Names:
    """Gives each name out once. Any text will do, but it must be valid Unicode and not empty."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def claim(self, wanted: str) -> str:
        name = stem = wanted.encode(errors="replace").decode() or "unnamed"
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem]}"
        self._taken.add(name)
        return name


class Writer(Builder):
    def __init__(self, tensor_names: Names, fixed: bool) -> None:
        super().__init__()
        self.written: list[onnx.NodeProto] = []
        self.stored: dict[str, Value] = {}
        self._fixed, self._tensor_names, self._node_names = fixed, tensor_names, Names()
        self._sampler = Builder()
        self._samples: dict[Value, Value] = {}
        self._names: dict[Value, str] = {}
        self._producers: dict[Value, Node] = {}
        self._from_stored: set[Value] = set()
        """Such as dequantized weights, whose sizes no feed changes."""

    def input(self, name: str, sample: TensorType) -> Value:
        return self._standing_for(name, Value(sample))

    def add(
        self, op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any], outputs: int = 1
    ) -> tuple[Value, ...]:
        operator, write = OPERATORS[op], _WRITERS.get(op)
        if op in _CONTROL_WRITERS:
            return self._control(op, inputs, attrs)[:outputs]
        if isinstance(operator, Composite) and (self._fixed or not write or _are_constants(inputs)):
            return self.spelled_out(op, *inputs, **attrs)[:outputs]
        self._sampler.origins = self.origins
        samples = self._sampler.add(op, [x and self._samples.get(x, x) for x in inputs], attrs, outputs)
        if _are_constants(inputs) and _are_constants(samples):
            return samples
        if not all(sample.known_type for sample in samples):
            raise NotImplementedError("the size of its result depends on its data")
        if not write:
            raise NotImplementedError(f"there is no ONNX form of {op}")
        try:
            inspect.signature(write).bind(self, *inputs, **attrs)
        except TypeError as error:
            raise NotImplementedError(f"there is no ONNX form of this {op} ({error})") from error
        written = write(self, *inputs, **attrs)
        parts = [written] if isinstance(written, Value | str) else written
        is_stored = all(x is None or x.constant or x in self._from_stored for x in inputs)
        results = tuple(
            part if isinstance(part, Value) else self._standing_for(part, sample, is_stored=is_stored)
            for part, sample in zip(parts, samples, strict=False)
        )
        node = Node(op, tuple(inputs), results, attrs)
        self._producers |= {result: node for result in results if result not in inputs}
        return results

    def spelled_out(self, op: str, /, *inputs: Value | None, **attrs: Any) -> tuple[Value, ...]:
        operator = OPERATORS[op]
        assert isinstance(operator, Composite)
        try:
            results = operator.expand(self, *inputs, **attrs)
        except ContentsNeeded as need:
            if all(self._samples[value].constant for value in need.values):
                raise SizesNeeded from need
            raise DependsOnData("its form depends on values that a call computes") from need
        return (results,) if isinstance(results, Value) else tuple(results)

    def _control(
        self, op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any]
    ) -> tuple[Value, ...]:
        origins = self.origins
        try:
            return self.spelled_out(op, *inputs, **attrs)
        except DependsOnData:
            self.origins = origins
            return tuple(_CONTROL_WRITERS[op](self, *inputs, **attrs))

    def body(
        self, graph: Graph, own: Sequence[TensorType], captured: Sequence[Value]
    ) -> tuple[onnx.GraphProto, list[TensorType]]:
        """`own` are samples of the inputs that it declares. Also gives samples of its outputs."""
        outer, origins, self.written = self.written, self.origins, []
        inputs = [self.input(self._tensor_names.claim(f"{self._stem}/input"), type) for type in own]
        new = self.replay(graph, [*inputs, *captured])
        results, self.origins = [new.get(value, value) for _, value in graph.outputs], origins
        names = [self.emit("Identity", value) for value in results]
        nodes, self.written = self.written, outer
        taken, given = (
            [
                onnx.helper.make_tensor_value_info(name, element_type(x.dtype), (None,) * x.rank)
                for name, x in zip(*pair, strict=True)
            ]
            for pair in ((list(map(self.name_of, inputs)), inputs), (names, results))
        )
        body = onnx.helper.make_graph(nodes, self._stem or "body", taken, given)
        return body, list(map(self.sample_type, results))

    def sample_type(self, x: Value) -> TensorType:
        return self._samples.get(x, x).type

    def varying(self, name: str, sample: TensorType, is_always_so: bool) -> Value:
        """A result whose sizes may differ from the sample's, even if the file's inputs are fixed."""
        if self._fixed and not is_always_so:
            raise DependsOnData("the size of its result depends on its data")
        return self.input(name, sample)

    def made_by(self, value: Value, *ops: str) -> Node | None:
        node = self._producers.get(value)
        return node if node and node.op in ops else None

    def with_settled_axis(self, x: Value, axis: int) -> Value:
        """For an axis whose size a constant weight dictates: `x`, with that size revealed."""
        return x if x.constant else self._standing_for(self._names[x], self._samples[x], axis)

    def emit(self, op: str, /, *inputs: Operand | None, **attrs: Any) -> str:
        return self.emit_many(op, 1, *inputs, **attrs)[0]

    def emit_many(self, op: str, outputs: int, /, *inputs: Operand | None, **attrs: Any) -> list[str]:
        """Write one ONNX node. Attributes that are None or empty are left out."""
        operands = [self.name_of(x) if x else "" for x in inputs]
        while operands and not operands[-1]:
            operands.pop()
        results = [self._tensor_names.claim(f"{self._stem}/{op}") for _ in range(outputs)]
        given = {key: value for key, value in attrs.items() if value not in (None, (), [])}
        name = self._node_names.claim(self._stem or ADDED_PREFIX + op)
        self.written.append(onnx.helper.make_node(op, operands, results, name, **given))
        return results

    def name_of(self, x: Operand) -> str:
        if isinstance(x, str):
            return x
        if x not in self._names:
            self._names[x] = self._tensor_names.claim(f"{self._stem}/constant")
            self.stored[self._names[x]] = x
        return self._names[x]

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return x if x.dtype == dtype else self("cast", x, dtype=np.dtype(dtype).name)

    def size(self, x: Value, axis: int) -> Size:
        axis %= x.rank
        known = x.shape[axis]
        return known if isinstance(known, int) else self.emit("Shape", x, start=axis, end=axis + 1)

    def sizes(self, x: Value) -> list[Size]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def vector(self, sizes: Iterable[Size]) -> Operand:
        sizes = list(sizes)
        if not any(isinstance(size, str) for size in sizes):
            return self.constant(sizes, np.int64)
        parts = [size if isinstance(size, str) else self.vector([size]) for size in sizes]
        return self.emit("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def combine(self, op: str, left: Size, right: Size) -> str:
        return self.emit(op, self.vector([left]), self.vector([right]))

    @property
    def _stem(self) -> str:
        return self.origins[0].name if self.origins else ""

    def _standing_for(
        self, name: str, sample: Value, kept_axis: int | None = None, is_stored: bool = False
    ) -> Value:
        value = Value(sample.type if self._fixed or is_stored else with_free_sizes(sample.type, kept_axis))
        self._from_stored.update([value] if is_stored else [])
        self._names[value], self._samples[value] = name, sample
        return value


def _are_constants(values: Iterable[Value | None]) -> bool:
    return all(value is None or value.constant for value in values)
