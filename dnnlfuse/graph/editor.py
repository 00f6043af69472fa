"""Writing a changed copy of a graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Graph, Node, Output
from dnnlfuse.graph.values import Value
from dnnlfuse.sizes import blame


class Editor(Builder):
    """Walks a graph. Nodes added during the walk go just before the current one.

    Nothing is deleted by hand: a node disappears when no output depends on it any more.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self._replacements: dict[Value, Value] = {}

    def walk(self) -> Iterator[Node]:
        for node in self.graph.nodes:
            self.origins = node.origins
            blame(node.origins)
            yield node
            self.nodes.append(node)

    def replace(self, old: Value, new: Value) -> None:
        """Give `new` to every reader of `old`. It must not depend on `old`."""
        self._replacements[old] = self._current(new)

    def finish(self) -> Graph:
        if not self._replacements:
            return self.graph
        nodes = tuple(self._rewired(node) for node in self.nodes)
        outputs = tuple(Output(name, self._current(value)) for name, value in self.graph.outputs)
        return replace(self.graph, nodes=nodes, outputs=outputs).pruned()

    def _rewired(self, node: Node) -> Node:
        inputs = tuple(value and self._current(value) for value in node.inputs)
        return node if inputs == node.inputs else replace(node, inputs=inputs)

    def _current(self, value: Value) -> Value:
        while value in self._replacements:
            value = self._replacements[value]
        return value
