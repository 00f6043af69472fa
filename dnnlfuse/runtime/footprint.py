"""Refusing a plan that cannot fit in memory, before anything is allocated for it."""

from __future__ import annotations

import math

from dnnlfuse.capacity import memory_limit, require_memory
from dnnlfuse.graph import Graph, Node, Value
from dnnlfuse.graph.builder import blaming
from dnnlfuse.graph.registry import primitive


def check_results(graph: Graph) -> None:
    """The outputs are held whole, even if the batch runs in slices."""
    total = 0
    for _, value in graph.outputs:
        total += _bytes(value)
        if node := graph.producer(value):
            _require(node, total)


def check_footprint(graph: Graph) -> None:
    """At each node, count the constants so far, the results that are still needed, and its own work."""
    held = 0
    constants: set[Value] = set()
    for node in graph.nodes:
        operands = set(node.operands)
        new_constants = {value for value in operands if value.constant and value not in constants}
        constants |= new_constants
        held += sum(map(_bytes, (*new_constants, *node.outputs)))
        _require(node, held + primitive(node.op).working_bytes(node.inputs, node.attrs))
        held -= sum(_bytes(value) for value in (*operands, *node.outputs) if _dies_at(graph, node, value))


def _dies_at(graph: Graph, node: Node, value: Value) -> bool:
    readers = graph.readers(value)
    is_last_use = not readers or readers[-1] is node
    return is_last_use and graph.producer(value) is not None and not graph.is_output(value)


def _bytes(value: Value) -> int:
    """An empty axis counts as one, since the other axes still size loops, strides and scratch memory."""
    if value.constant and value.storage:
        return value.constant.nbytes
    return math.prod(size or 1 for size in value.shape) * value.dtype.itemsize


def _require(node: Node, size: int) -> None:
    if size > memory_limit():
        with blaming(node.origins, node.inputs):
            require_memory(size, f"with its result of {node.output.type}, the plan")
