"""Fixing a graph's input types, which settles every other type and folds all shape arithmetic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Graph
from dnnlfuse.graph.values import TensorType, Value


def specialize(graph: Graph, types: Sequence[TensorType | None]) -> Graph:
    """The graph for inputs of just these types. Unless it awaits values, it holds no composite operator."""
    build = Builder()
    typed = build.replay(graph, [Value(type) for type in types])
    ends = replace(graph, nodes=()).with_values(typed)
    return replace(ends, nodes=tuple(build.nodes), overridable={}, awaited=frozenset(build.awaited)).pruned()


def folded(graph: Graph) -> Graph:
    """Still good for any shapes, with every overridable constant fixed at its stored value."""
    return specialize(graph, [None] * len(graph.inputs))


def inferred_types(graph: Graph, types: Sequence[TensorType]) -> dict[Value, TensorType | None]:
    """Of each computed value. None where it depends on the contents of the feeds."""
    typed = Builder().replay(graph, [Value(type) for type in types])
    return {value: found.known_type for value, found in typed.items()}


def annotate(graph: Graph, types: Mapping[Value, TensorType | None]) -> Graph:
    """The same nodes, still good for any shapes, whose values carry these types."""
    return graph.with_values({value: Value(type) for value, type in types.items()})
