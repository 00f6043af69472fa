"""Dividing a graph where a shape or a branch depends on values that the call computes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dnnlfuse.graph.graph import Graph, Input, Node
from dnnlfuse.graph.values import Array, Constant, Value


@dataclass(frozen=True)
class Stages:
    head: Graph
    """Typed. It returns the awaited values, then those that are passed on, then its share of the outputs."""
    rest: Graph
    """Takes the graph's own inputs, then the values that are passed on."""
    awaited: tuple[Value, ...]
    passed: int
    is_ready: tuple[bool, ...]
    """For each output, whether the head computes it."""

    @classmethod
    def of(cls, graph: Graph) -> Stages | None:
        """None if every type of this specialized graph is known."""
        if all(value.known_type for _, value in graph.outputs):
            return None
        # A dequantized weight stays with its layer, which needs the codes.
        later = tuple(node for node in graph.nodes if is_deferred(node) or _reads_constants(node))
        given = {item.value for item in graph.inputs} | {value for node in later for value in node.outputs}
        read = dict.fromkeys(value for node in later for value in node.operands if not value.constant)
        awaited = tuple(value for value in read if value in graph.awaited)
        passed = [value for value in read if value not in given and value not in graph.awaited]
        ready = [value for _, value in graph.outputs if value.known_type]
        rest = Graph(
            (*graph.inputs, *(Input("", value, value.dtype) for value in passed)),
            later,
            tuple(output for output in graph.outputs if not output.value.known_type),
        )
        is_ready = tuple(value.known_type is not None for _, value in graph.outputs)
        return cls(graph.returning([*awaited, *passed, *ready]), rest, awaited, len(passed), is_ready)

    def rest_given(self, arrays: Sequence[Array]) -> Graph:
        """The rest, with the awaited values as constants."""
        known = {
            value: Value.holding(Constant.of(array))
            for value, array in zip(self.awaited, arrays, strict=True)
        }
        nodes = tuple(node for node in self.rest.nodes if node.output not in known)
        return replace(replace(self.rest, nodes=nodes).with_values(known), inputs=self.rest.inputs)


def is_deferred(node: Node) -> bool:
    return node.output.known_type is None


def _reads_constants(node: Node) -> bool:
    return all(value.constant for value in node.operands)
