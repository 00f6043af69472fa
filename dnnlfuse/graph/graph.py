"""The immutable graph. A value is assigned once, and a pass returns a new graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.graph.description import DeclaredShape, Metadata, TensorInfo
from dnnlfuse.graph.values import FLOAT32, Value

ADDED_PREFIX = "dnnlfuse/"
"""Starts the name that a node without an origin gets in an exported file."""


class Origin(NamedTuple):
    """A node of the source file, by which reports and errors speak to the user."""

    name: str
    op: str


@dataclass(frozen=True, eq=False)
class Node:
    op: str
    inputs: tuple[Value | None, ...]
    """None stands for an optional input that is absent."""
    outputs: tuple[Value, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    origins: tuple[Origin, ...] = ()
    operands: tuple[Value, ...] = field(init=False, repr=False)
    """The inputs that are present."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "operands", tuple(value for value in self.inputs if value is not None))

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def name(self) -> str:
        return self.origins[0].name if self.origins else self.op

    @property
    def last_name(self) -> str:
        """Of the source nodes that were merged into this one, that which gave its result."""
        return self.origins[-1].name if self.origins else self.op

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def with_values(self, new: Mapping[Value, Value]) -> Node:
        inputs = tuple(value and new.get(value, value) for value in self.inputs)
        return replace(self, inputs=inputs, outputs=tuple(new.get(value, value) for value in self.outputs))

    def other_operand(self, value: Value) -> Value:
        """Of two operands, the one that `value` is combined with."""
        left, right = self.operands
        return right if left is value else left


def origins_of(nodes: Iterable[Node]) -> tuple[Origin, ...]:
    return tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))


def describe(origins: Sequence[Origin]) -> str:
    return f"node {origins[0].name!r} ({origins[0].op})" if origins else "a node"


@dataclass(frozen=True)
class Input:
    name: str
    value: Value
    dtype: np.dtype[Any] = FLOAT32
    shape: DeclaredShape | None = None


class Output(NamedTuple):
    name: str
    value: Value


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    """In an order in which they can run."""
    outputs: tuple[Output, ...]
    unread_inputs: frozenset[str] = frozenset()
    """Names that a caller may feed to no effect, such as a loss head's label."""
    weights_note: str = ""
    """What is amiss with the stored values, for the error when an input is not fed."""

    overridable: Mapping[str, Value] = field(default_factory=dict)
    """Constants that a caller may replace with a feed. Nothing has been folded from them."""
    awaited: frozenset[Value] = frozenset()
    """In a specialized graph: values on whose contents some types depend. Those types stay unknown."""

    declared_outputs: Mapping[str, TensorInfo] = field(default_factory=dict)
    """What the file says of them, by name. Nothing that runs relies on it."""
    metadata: Metadata = field(default_factory=Metadata)

    def producer(self, value: Value | None) -> Node | None:
        return self._producers.get(value)

    def made_by(self, value: Value | None, *ops: str) -> Node | None:
        """The value's producer, if that is one of these operators."""
        node = self.producer(value)
        return node if node and node.op in ops else None

    def readers(self, value: Value) -> Sequence[Node]:
        """A node that reads `value` twice is listed twice."""
        return self._readers.get(value, ())

    def position(self, node: Node) -> int:
        return self._positions[node]

    def is_output(self, value: Value) -> bool:
        return value in self._output_values

    def sole_reader(self, value: Value) -> Node | None:
        """The one use of a private value. Only such a value may be fused away."""
        readers = self.readers(value)
        return readers[0] if len(readers) == 1 and not self.is_output(value) else None

    def pruned(self) -> Graph:
        """Without the nodes on which no output depends."""
        needed = set(self._output_values)
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.operands)
        return replace(self, nodes=tuple(reversed(kept)))

    def returning(self, values: Iterable[Value]) -> Graph:
        """The part that computes these values, with the same inputs."""
        return replace(self, outputs=tuple(Output("", value) for value in values)).pruned()

    def with_values(self, new: Mapping[Value, Value]) -> Graph:
        return replace(
            self,
            inputs=tuple(replace(item, value=new.get(item.value, item.value)) for item in self.inputs),
            nodes=tuple(node.with_values(new) for node in self.nodes),
            outputs=tuple(Output(name, new.get(value, value)) for name, value in self.outputs),
        )

    def overriding(self, names: Sequence[str]) -> Graph:
        """With these overridable constants as further inputs."""
        stored = [self.overridable[name] for name in names]
        fed = (Input(name, value, value.dtype) for name, value in zip(names, stored, strict=True))
        graph = replace(self, inputs=(*self.inputs, *fed), overridable={})
        return graph.with_values({value: Value() for value in stored})

    def without_unread_inputs(self) -> Graph:
        read = tuple(item for item in self.inputs if self.readers(item.value) or self.is_output(item.value))
        unread = {item.name for item in self.inputs} - {item.name for item in read}
        return replace(self, inputs=read, unread_inputs=self.unread_inputs | unread)

    @cached_property
    def _producers(self) -> dict[Value | None, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def _positions(self) -> dict[Node, int]:
        return {node: position for position, node in enumerate(self.nodes)}

    @cached_property
    def _readers(self) -> dict[Value, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for value in node.operands:
                readers[value].append(node)
        return readers

    @cached_property
    def _output_values(self) -> frozenset[Value]:
        return frozenset(output.value for output in self.outputs)
