"""Describing a subgraph, looking back from the value that it computes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dnnlfuse.graph import Graph, Node, Value


class Match(NamedTuple):
    graph: Graph
    values: Mapping[str, Value] = {}
    nodes: tuple[Node, ...] = ()
    """In an order in which they can run. One that is read twice is listed twice."""

    def node(self, name: str) -> Node:
        """That which makes the value of this name."""
        node = self.graph.producer(self.values[name])
        assert node is not None, f"{name} is made by no node"
        return node

    def including(self, *nodes: Node) -> Match:
        return self._replace(nodes=(*self.nodes, *nodes))


@dataclass(frozen=True)
class Pattern:
    matches: Callable[[Match, Value], Iterator[Match]]
    """Every way to extend a match so that the pattern computes the value."""
    last_ops: frozenset[str] | None = None
    """The operators that it can end in, which spares trying it on every node. None stands for any."""

    def __or__(self, other: Pattern) -> Pattern:
        def matches(match: Match, value: Value) -> Iterator[Match]:
            yield from self.matches(match, value)
            yield from other.matches(match, value)

        return Pattern(matches, self.last_ops and other.last_ops and self.last_ops | other.last_ops)

    def named(self, name: str) -> Pattern:
        """Wherever a name recurs, it must stand for the same value."""

        def matches(match: Match, value: Value) -> Iterator[Match]:
            for found in self.matches(match, value):
                if found.values.get(name, value) is value:
                    yield found._replace(values={**found.values, name: value})

        return Pattern(matches, self.last_ops)

    def where(self, test: Callable[[Match, Value], object]) -> Pattern:
        def matches(match: Match, value: Value) -> Iterator[Match]:
            return (found for found in self.matches(match, value) if test(found, value))

        return Pattern(matches, self.last_ops)

    def private(self) -> Pattern:
        """Nothing outside the pattern may read it."""
        return self.where(lambda match, value: match.graph.sole_reader(value))

    def first_match(self, graph: Graph, value: Value) -> Match | None:
        if self.last_ops and not graph.made_by(value, *self.last_ops):
            return None
        return next(self.matches(Match(graph), value), None)


ANYTHING = Pattern(lambda match, value: iter([match]))
CONSTANT = ANYTHING.where(lambda _, value: value.constant)


def op(
    names: str, *operands: Pattern, test: Callable[[Node], object] | None = None, commutes: bool = False
) -> Pattern:
    """A node of one of these operators, named between spaces, whose first operands fit these patterns."""
    ops = names.split()

    def matches(match: Match, value: Value) -> Iterator[Match]:
        if (node := match.graph.made_by(value, *ops)) and (test is None or test(node)):
            for order in (node.operands, node.operands[::-1])[: 1 + commutes]:
                yield from (found.including(node) for found in _all_of(match, operands, order))

    return Pattern(matches, frozenset(ops))


def _all_of(match: Match, patterns: Sequence[Pattern], values: Sequence[Value]) -> Iterator[Match]:
    if not patterns:
        yield match
    elif values:
        for found in patterns[0].matches(match, values[0]):
            yield from _all_of(found, patterns[1:], values[1:])
