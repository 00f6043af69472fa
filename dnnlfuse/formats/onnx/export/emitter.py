"""Collecting ONNX nodes, with the names and types of their tensors, and the nodes that compute free sizes."""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from dnnlfuse import sizes as symbolic
from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.opsets import OpsetNeeded, first_opset_with, respelled
from dnnlfuse.formats.onnx.export.runtime_gaps import stand_in_type
from dnnlfuse.formats.onnx.export.tensor_types import TensorTypes, element_type
from dnnlfuse.graph import Builder, Value
from dnnlfuse.graph.graph import ADDED_PREFIX
from dnnlfuse.graph.size_arithmetic import MOST_ELEMENTS
from dnnlfuse.sizes.polynomials import Polynomial

Operand = Value | str
"""A value, or the name of an ONNX tensor."""
Size = int | str
"""A number, which may be a free size; or the name of an int64 vector of one element."""
_SHARED_FROM = 4096  # Elements.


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


class Emitter(Builder):
    def __init__(self, opset: int) -> None:
        super().__init__()
        self.opset, self.tensor_names = opset, Names()
        self.written: list[onnx.NodeProto] = []
        self.stored: dict[str, Value] = {}
        self.types = TensorTypes(opset)
        self._node_names = Names()
        self._names: dict[Value, str] = {}
        self._stored_names: dict[Hashable, str] = {}
        self._size_names: dict[Polynomial, str] = {}

    def require_opset(self, opset: int) -> None:
        if self.opset < opset:
            raise OpsetNeeded(opset)

    def emit(self, op: str, /, *inputs: Operand | None, **attrs: Any) -> str:
        return self.emit_many(op, 1, *inputs, **attrs)[0]

    def emit_many(self, op: str, outputs: int, /, *inputs: Operand | None, **attrs: Any) -> list[str]:
        """Write one ONNX node. Attributes that are None or empty are left out."""
        if symbolic.varies(attrs):
            raise SizesNeeded
        given = {key: value for key, value in attrs.items() if value not in (None, (), [])}
        operands = list(inputs)
        while operands and not operands[-1]:
            operands.pop()
        if "domain" not in given and not onnx.defs.has(op, self.opset):
            self.require_opset(first_opset_with(op))
        spelled, given = respelled(self.opset, op, operands, given, self.constant)
        names = [self.name_of(x) if x else "" for x in spelled]
        if not (change := stand_in_type(op, [self.types.dtype(name) for name in names])):
            return self._append(op, outputs, names, given)
        for at in change.operands:
            names[at] = self.emit("Cast", names[at], to=element_type(change.wider))
        first, *others = self._append(op, outputs, names, given)
        return [self.emit("Cast", first, to=element_type(change.own)) if change.of_result else first, *others]

    def _append(self, op: str, outputs: int, inputs: Sequence[str], attrs: dict[str, Any]) -> list[str]:
        results = [self.tensor_names.claim(f"{self.stem}/{op}") for _ in range(outputs)]
        name = self._node_names.claim(self.stem or ADDED_PREFIX + op)
        node = onnx.helper.make_node(op, inputs, results, name, **attrs)
        small = {
            name: onnx.numpy_helper.from_array(self.stored[name].array())
            for name in inputs
            if name in self.stored and self.stored[name].type.size <= MOST_ELEMENTS
        }
        self.types.infer(node, small)
        self.written.append(node)
        return results

    @property
    def stem(self) -> str:
        return self.origins[0].name if self.origins else ""

    @contextmanager
    def nested(self) -> Iterator[list[onnx.NodeProto]]:
        """Collects nodes apart: those of a body, or of an attempt. Later nodes cannot read their results."""
        outer, origins, self.written = self.written, self.origins, []
        tables: list[dict[Any, Any]] = [self.types.places, self._size_names]
        lengths = list(map(len, tables))
        try:
            yield self.written
        finally:
            self.written, self.origins = outer, origins
            for table, length in zip(tables, lengths, strict=True):
                while len(table) > length:
                    table.popitem()

    def name_of(self, x: Operand) -> str:
        if isinstance(x, str):
            return x
        if x in self._names:
            return self._names[x]
        if x.sizes:  # Not remembered, since this may be in a body.
            name = self.name_of(self.vector(x.sizes))
            name = name if x.rank == 1 else self.emit("Reshape", name, self.vector(x.shape))
            return name if x.dtype == np.int64 else self.emit("Cast", name, to=element_type(x.dtype))
        assert x.constant
        # A weight is stored once, however often it is derived. Optimizers want small operands unshared.
        key = x.constant.key if x.type.size > _SHARED_FROM else x
        if key in self._stored_names:
            return self._stored_names[key]
        name = self._stored_names[key] = self.tensor_names.claim(f"{self.stem}/constant")
        self.stored[name] = x
        self.types.state(name, x.dtype, x.shape)
        return name

    def value(
        self, x: Operand, shape: Sequence[int | None] | None = None, dtype: DTypeLike | None = None
    ) -> Value:
        """As a value, for our own operators. `shape` adds what else holds in every call that succeeds."""
        if isinstance(x, Value) and (shape is None or x.constant):
            return x
        name = self.name_of(x)
        if shape is not None:
            inferred = self.types[name].shape if self.types.has_rank(name) else [None] * len(shape)
            if len(inferred) != len(shape):
                raise ValueError(f"expected a tensor of rank {len(shape)}, not {len(inferred)}")
            best = [
                old if new is None or type(old) is int else new
                for old, new in zip(inferred, shape, strict=True)
            ]
            if isinstance(x, Value):  # What holds after this node may not hold in another branch.
                name = self.emit("Identity", name)
            self.types.state(name, dtype, best)
        value = Value(self.types[name])
        self._names[value] = name
        return value

    def of_one_shape(self, first: Value, second: Value) -> tuple[Value, Value]:
        """For tensors whose shapes must agree, so that a composite's check of that needs no size."""
        second = self.value(second, first.shape)
        return self.value(first, second.shape), second

    def provided(self, condition: Operand, x: Value) -> Value:
        """`x`, in a file that fails unless the single flag is true. ONNX has no assertion but an index."""
        stray = self.emit("Cast", self.emit("Not", condition), to=onnx.TensorProto.INT64)
        index = self.emit("Reshape", stray, self.vector([]))
        return self.value(self.emit("Gather", self.emit("Unsqueeze", x, self.vector([0])), index), x.shape)

    def restated(self, name: str, shape: Sequence[int | None]) -> Value:
        """With this shape, whatever ONNX's rule says."""
        self.types.state(name, None, shape)
        return self.value(name)

    def vector(self, sizes: Iterable[Size]) -> Operand:
        sizes = list(map(self._size_name, sizes))
        if not any(isinstance(size, str) for size in sizes):
            return self.constant(sizes, np.int64)
        parts = [size if isinstance(size, str) else self.vector([size]) for size in sizes]
        return self.emit("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def combine(self, op: str, left: Size, right: Size) -> str:
        return self.emit(op, self.vector([left]), self.vector([right]))

    def number(self, number: float, dtype: DTypeLike) -> Value:
        """Of rank 0. It may be a free size."""
        if not symbolic.varies(number):
            return self("number_like", self.constant(0, dtype), value=number)
        scalar = self.emit("Squeeze", self.vector([number]), self.vector([0]))  # type: ignore[list-item]
        return self.cast(self.value(scalar), dtype)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return x if x.dtype == dtype else self("cast", x, dtype=np.dtype(dtype).name)

    def elements(self, x: Operand, signed: bool = False) -> list[int]:
        """Of a short tensor of whole numbers. Those that the call computes become free sizes."""
        x = self.value(x)
        if x.constant or x.sizes:
            return list(x.sizes or map(int, x.array().ravel()))
        if (count := math.prod(map(operator.index, x.shape))) > MOST_ELEMENTS:
            raise SizesNeeded
        flat = self.emit("Reshape", self.cast(x, np.int64), self.vector([count]))
        found = [self.types.scope.fresh(signed) for _ in range(count)]
        for at, size in enumerate(found):
            self._size_names[size.polynomial] = self.emit("Gather", flat, self.vector([at]))
        return list(found)

    def _size_name(self, size: Size) -> Size:
        if not isinstance(size, symbolic.Size):
            return size
        if size.polynomial not in self._size_names:
            self._size_names[size.polynomial] = self._computed(size)
        return self._size_names[size.polynomial]

    def _computed(self, size: symbolic.Size) -> str:
        if place := self.types.places.get(size.polynomial):
            return self.emit("Shape", place[0], start=place[1], end=place[1] + 1)
        match size.polynomial:
            case [((number,), 1)]:
                atom = size.scope.atoms[number]
                assert atom.function, "a free size is read outside the body that it belongs to"
                left, right = atom.operands
                if atom.function is not operator.floordiv:
                    return self.combine(atom.function.__name__.capitalize(), left, right)
                whole = self.combine("Sub", left, self.combine("Mod", left, right))  # Div rounds towards 0.
                return self.combine("Div", whole, right)

        def folded(op: str, parts: Iterable[Size]) -> Size:
            return functools.reduce(functools.partial(self.combine, op), parts)

        terms = (
            [*(size.scope.size((((atom,), 1),)) for atom in atoms), *[factor] * (factor != 1 or not atoms)]
            for atoms, factor in size.polynomial
        )
        return self.name_of(self.vector([folded("Add", (folded("Mul", term) for term in terms))]))
