"""What a group is, and the chains from which groups are made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dnnlfuse.graph import Node, Value
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.direct import is_float_product
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.proposal import NativeProposal
from dnnlfuse.selectors import Chain, Refusal, Support
from dnnlfuse.selectors.support import type_besides_float32
from dnnlfuse.target import Target


@dataclass(frozen=True)
class Group:
    op: str
    """As `explain` names the step."""
    chains: tuple[Chain, ...]
    """In an order in which they can run."""
    propose: Callable[[PlanBuilder], NativeProposal | None]
    stopped_by: Refusal | None = None
    """Why it has no more chains, where a user might expect them."""

    @property
    def nodes(self) -> tuple[Node, ...]:
        return nodes_of(self.chains)


def nodes_of(chains: Iterable[Chain]) -> tuple[Node, ...]:
    return tuple(node for chain in chains for node in chain.nodes)


def nested(proposal: NativeProposal, **changes: Any) -> Fields:
    """Its struct, as a member of a group's. That kernel gives it its threads and, by default, its result."""
    return {**proposal.fields, "threads": 1, "result": None, **changes}


class Chains:
    """Those that are in no group yet."""

    def __init__(self, support: Support, target: Target, chains: Sequence[Chain]) -> None:
        self.support, self.graph, self.target = support, support.graph, target
        self._giving = {chain.output: chain for chain in chains}

    def __contains__(self, chain: Chain) -> bool:
        return chain.output in self._giving

    def take(self, chains: Iterable[Chain]) -> None:
        for chain in chains:
            del self._giving[chain.output]

    def giving(self, value: Value) -> Chain | None:
        """An empty result is left to the chain itself."""
        return self._giving.get(value) if value.type.size else None

    def is_float_layer(self, node: Node) -> bool:
        """Whether our float kernels can take it, and no other is the faster for its precision."""
        has_data = all(value.type.size for value in (*node.operands, node.output))
        is_ours = is_float_product(node) and not costs.is_faster_in_bf16(self.target, node)
        return is_ours and has_data and not type_besides_float32(node)

    def objection_to_joining(self, chain: Chain, reader: Node) -> str | None:
        """The chain's result is then never stored."""
        switches = (self.support.backend.switch_against(node.op, "layer") for node in (chain.head, reader))
        if switch := next(filter(None, switches), None):
            return f"{switch} is set"
        return self.support.is_private(chain.output, chain.nodes[-1], reader).objection

    def in_order(self, chains: Iterable[Chain]) -> tuple[Chain, ...]:
        return tuple(sorted(chains, key=lambda chain: self.graph.position(chain.nodes[-1])))
