"""Telling a weight that no file gave a value from an input that the caller left out."""

from __future__ import annotations

from collections.abc import Iterable

from dnnlfuse.errors import InputError, some_of
from dnnlfuse.graph.graph import Graph, Input
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.graph.values import Value


def refuse_missing_weights(graph: Graph, missing: Iterable[Input]) -> None:
    """To be called before any other complaint about these inputs, since it is the likelier cause."""
    if graph.weights_note and (names := [item.name for item in missing if _is_weight(graph, item.value)]):
        raise InputError(
            f"no value for {some_of(names)}.{graph.weights_note} "
            "Those are weights: load the parameter file that holds them with params=."
        )


def _is_weight(graph: Graph, value: Value) -> bool:
    return any(
        node.attrs.get("role") == "weight"
        or (traits_of(node).parameters == "weights" and value in node.inputs[1:])
        for node in graph.readers(value)
    )
