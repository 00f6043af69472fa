"""A chain of nodes that one primitive runs, and the record of a fusion that did not happen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from dnnlfuse.graph import Node, Value


class Refusal(NamedTuple):
    node: Node
    reason: str


@dataclass(frozen=True)
class Chain:
    head: Node
    links: tuple[Node, ...] = ()
    """Each is the only reader of the one before it, and becomes a post-op."""

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.head, *self.links)

    @property
    def output(self) -> Value:
        return self.nodes[-1].output

    def followed_by(self, node: Node) -> Chain:
        return replace(self, links=(*self.links, node))

    def without_last(self) -> Chain:
        return replace(self, links=self.links[:-1])

    def flow(self) -> Iterator[tuple[Value, Node]]:
        """Each link, after the value that reaches it from within the chain."""
        return zip((node.output for node in self.nodes), self.links, strict=False)
