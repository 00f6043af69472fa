"""Ending a graph at inner nodes, named as in the source file."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from dnnlfuse.errors import InputError, did_you_mean
from dnnlfuse.graph.graph import Graph, Node, Output

WAYS_OUT = ("Cut the graph before", "No node comes before")
"""How each advice of `how_to_cut` starts."""


def cut(graph: Graph, names: Sequence[str]) -> Graph:
    results = {node.last_name: node.output for node in graph.nodes if node.origins}
    outputs = []
    for name in names:
        value = (
            dict(graph.outputs).get(name) or results.get(name) or results.get(name.removesuffix("_output"))
        )
        if value is None:
            raise InputError(
                f"outputs: no node named {name!r} has a result of its own in this model "
                f"(a layer has none once its BatchNorm is folded in).{did_you_mean(name, results)}"
            )
        outputs.append(Output(name, value))
    return replace(graph, outputs=tuple(outputs)).pruned().without_unread_inputs()


def how_to_cut(nodes: Sequence[Node], refused: Collection[Node]) -> str:
    """Names the last of `nodes` that can run before the refused ones."""
    lost = {origin for node in refused for origin in node.origins}
    spoilt = {value for node in refused for value in node.outputs}
    for node in nodes:
        if not spoilt.isdisjoint(node.operands):
            spoilt.update(node.outputs)
    wanted, names = {value for node in refused for value in node.operands} - spoilt, []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            if node.origins and lost.isdisjoint(node.origins):
                names.append(node.last_name)
            else:  # A part of a refused source node.
                wanted.update(node.operands)
    if not names:
        return f"{WAYS_OUT[1]} it. Leave it out with outputs=, or compute it in your program."
    return f"{WAYS_OUT[0]} it with outputs={list(dict.fromkeys(reversed(names)))}."
