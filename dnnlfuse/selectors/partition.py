"""Dividing a graph into chains."""

from __future__ import annotations

from dataclasses import dataclass

from dnnlfuse.graph import Node
from dnnlfuse.graph.queries import sums_products, traits_of
from dnnlfuse.selectors.chain import Chain, Refusal
from dnnlfuse.selectors.support import Support


@dataclass(frozen=True)
class Partition:
    chains: tuple[Chain, ...]
    """Every node is in one chain. They can run in this order."""
    refusals: tuple[Refusal, ...]


def partition(support: Support) -> Partition:
    nodes = support.graph.nodes
    taken: set[Node] = set()
    ending_at: dict[Node, Chain] = {}
    refusals: list[Refusal] = []
    # Layers choose first: a post-op costs them least.
    for head in sorted(nodes, key=lambda node: not sums_products(node)):
        if head not in taken:
            chain, stopped_by = select_chain(support, head, taken)
            taken.update(chain.nodes)
            ending_at[chain.nodes[-1]] = chain
            refusals += stopped_by
    # A chain runs where its last node stood, by when all of its operands exist.
    chains = tuple(ending_at[node] for node in nodes if node in ending_at)
    fused = {link for chain in chains for link in chain.links}
    return Partition(chains, tuple(refusal for refusal in refusals if refusal.node not in fused))


def select_chain(support: Support, head: Node, taken: set[Node]) -> tuple[Chain, list[Refusal]]:
    """Grow the longest chain from `head` that one primitive can run, and say why it stops."""
    chain = Chain(head)
    while support.may_grow(chain):
        readers = dict.fromkeys(support.graph.readers(chain.output))
        verdicts = {
            node: support.can_absorb(chain, node)
            for node in readers
            if traits_of(node).link and node not in taken
        }
        if not any(verdicts.values()):
            return chain, [Refusal(node, verdict.objection or "") for node, verdict in verdicts.items()]
        chain = chain.followed_by(next(iter(verdicts)))
    return chain, []
