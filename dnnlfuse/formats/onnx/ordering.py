"""An order in which nodes can run. The standard demands one, but edited files often lack it."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

from onnx import NodeProto


def in_running_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """The file's own order, wherever that works."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    waiting = [{producers[name] for name in _reads(node) if name in producers} for node in nodes]
    readers = defaultdict(list)
    for index, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(index)
    ready, ordered = [index for index, sources in enumerate(waiting) if not sources], []
    while ready:
        ordered.append(nodes[index := heapq.heappop(ready)])
        for reader in readers[index]:
            waiting[reader].remove(index)
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        stuck = next(node for node, sources in zip(nodes, waiting, strict=True) if sources)
        raise ValueError(f"node {name_of(stuck)!r} lies on or behind a cycle")
    return ordered


def name_of(node: NodeProto) -> str:
    """A node without a name goes by that of its result."""
    return str(node.name or next(filter(None, node.output), node.op_type))


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    yield from captured_by(node)


def captured_by(node: NodeProto) -> Iterator[str]:
    """What the graphs in its attributes read around them."""
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {name for inner in graph.node for name in inner.output}
        own |= {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        read = [name for inner in graph.node for name in _reads(inner)]
        yield from (name for name in (*read, *(value.name for value in graph.output)) if name not in own)
