"""Ending a graph at inner nodes, named as in the source file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dnnlfuse.errors import InputError, did_you_mean
from dnnlfuse.graph.graph import Graph, Output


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
