"""Fixing a graph's input types, which settles every other type and folds all shape arithmetic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dnnlfuse.errors import FormatError
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Graph, Node, Output, describe
from dnnlfuse.graph.values import TensorType, Value


def specialize(graph: Graph, types: Sequence[TensorType]) -> Graph:
    """The graph for inputs of just these types. It holds no composite operator."""
    build = Builder()
    typed = _replay(build, graph, types)
    return _with_values(graph, build.nodes, typed).pruned()


def annotate(graph: Graph, types: Sequence[TensorType]) -> Graph:
    """The same nodes, still good for any shapes, whose values carry the types that these inputs give."""
    typed = {value: Value(found.type) for value, found in _replay(Builder(), graph, types).items()}
    return _with_values(graph, [node.with_values(typed) for node in graph.nodes], typed)


def _replay(build: Builder, graph: Graph, types: Sequence[TensorType]) -> dict[Value, Value]:
    typed = {item.value: Value(type) for item, type in zip(graph.inputs, types, strict=True)}
    for node in graph.nodes:
        build.origins = node.origins
        inputs = [value and typed.get(value, value) for value in node.inputs]
        results = build.add(node.op, inputs, node.attrs, len(node.outputs))
        if len(results) < len(node.outputs):
            raise FormatError(
                f"{describe(node.origins)} has {len(results)} output(s), not {len(node.outputs)}"
            )
        typed.update(zip(node.outputs, results, strict=True))
    return typed


def _with_values(graph: Graph, nodes: Sequence[Node], typed: Mapping[Value, Value]) -> Graph:
    return replace(
        graph,
        inputs=tuple(replace(item, value=typed[item.value]) for item in graph.inputs),
        nodes=tuple(nodes),
        outputs=tuple(Output(name, typed.get(value, value)) for name, value in graph.outputs),
    )
