"""Dividing a graph where a shape, a branch or a number of rounds depends on values that the call computes."""

from __future__ import annotations

from dataclasses import dataclass

from dnnlfuse.graph.graph import Graph, Input, Node
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.graph.values import Value

LOOPS = ("loop", "scan")


@dataclass(frozen=True)
class Stages:
    """A call runs the head, then the loops, then the rest. Their values are those of the whole graph."""

    head: Graph
    """Typed. It has the graph's inputs, and returns what the loops, the rest and the caller need of it."""
    loops: tuple[Node, ...]
    rest: Graph
    """It gives the outputs that the head does not. The awaited values are neither its inputs nor its own."""
    awaited: tuple[Value, ...]

    @classmethod
    def of(cls, graph: Graph) -> Stages | None:
        """None if every type of this specialized graph is known."""
        if all(value.known_type for _, value in graph.outputs):
            return None
        loops = tuple(node for node in filter(is_blocked, graph.nodes) if node.op in LOOPS)
        # A dequantized weight stays with its layer, which needs the codes, and so do sizes.
        later = tuple(
            node
            for node in graph.nodes
            if (is_deferred(node) or _reads_constants(node))
            and node not in loops
            and node.output not in graph.awaited
        )
        unready = tuple(output for output in graph.outputs if not output.value.known_type)
        rest = Graph((), later, unready).pruned()
        read = [*(value for node in rest.nodes for value in node.operands), *(value for _, value in unready)]
        taken = dict.fromkeys(value for value in read if not (value.constant or rest.producer(value)))
        awaited = tuple(value for value in taken if value in graph.awaited)
        rest = Graph(tuple(Input("", value) for value in taken if value not in awaited), rest.nodes, unready)

        fed = {item.value for item in graph.inputs}
        needed = [*taken, *(value for loop in loops for value in loop.operands)]
        passed = (value for value in needed if value.known_type and not (value.constant or value in fed))
        ready = (value for _, value in graph.outputs if value.known_type)
        return cls(graph.returning([*ready, *dict.fromkeys(passed)]), loops, rest, awaited)


def is_deferred(node: Node) -> bool:
    return node.output.known_type is None


def is_blocked(node: Node) -> bool:
    """Whether it waits for the call itself, and not for another node that does."""
    return is_deferred(node) and all(value.known_type for value in node.operands)


def _reads_constants(node: Node) -> bool:
    return all(value.constant for value in node.operands) and not traits_of(node).is_random
