"""Fixing a graph's input types, which settles every other type and folds all shape arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Graph
from dnnlfuse.graph.values import TensorType, Value
from dnnlfuse.sizes import Size, resolved, sizes_in, varies


def specialize(graph: Graph, types: Sequence[TensorType | None], unrolls: bool = True) -> Graph:
    """The graph for inputs of just these types. Unless it awaits values, it holds no composite operator."""
    build = Builder(unrolls)
    typed = build.replay(graph, [Value(type) for type in types])
    ends = replace(graph, nodes=()).with_values(typed)
    return replace(ends, nodes=tuple(build.nodes), overridable={}, awaited=frozenset(build.awaited)).pruned()


def sizes_in_attributes(graph: Graph) -> Iterator[Size]:
    return sizes_in([node.attrs for node in graph.nodes])


def with_sizes(graph: Graph, values: Mapping[Size, int]) -> Graph:
    """With other numbers or symbols in its attributes. It must then be specialized again."""
    nodes = (
        replace(node, attrs=resolved(node.attrs, values)) if varies(node.attrs) else node
        for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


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
