"""The support predicates: what may run on oneDNN, and what may join a chain. Every selector asks these."""

from __future__ import annotations

from dataclasses import dataclass

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph, Node, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.graph.traits import CHANNEL_AXES, link_kind
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.selectors.chain import Chain

# oneDNN takes 32 post-ops, and a link makes two at most.
MAX_LINKS = 15


@dataclass(frozen=True)
class Verdict:
    """True when there is no objection."""

    objection: str | None = None

    def __bool__(self) -> bool:
        return self.objection is None


YES = Verdict()


@dataclass(frozen=True)
class Support:
    graph: Graph
    backend: Backend

    def on_onednn(self, node: Node) -> Verdict:
        """Whether oneDNN computes this node right, for these types."""
        if any(value.type.size == 0 for value in (*node.operands, *node.outputs)):
            return Verdict("a tensor is empty")
        if other := next((value.dtype for value in node.operands if value.dtype != FLOAT32), None):
            return Verdict(f"oneDNN has no kernel for {other}")
        if (node.op in ELTWISE and not ELTWISE[node.op].stages(node.attrs)) or (
            node.op in BINARY and not BINARY[node.op].onednn
        ):
            return Verdict(f"oneDNN has no algorithm for {node.op}")
        return YES

    def leads_chain(self, node: Node) -> bool:
        """Whether this node's primitive can carry others."""
        carries = node.op in CHANNEL_AXES or (link_kind(node) is not None and node.op != "prelu")
        return carries and self.backend.fuses and bool(self.on_onednn(node))

    def can_absorb(self, chain: Chain, node: Node) -> Verdict:
        """Whether `node`, which reads the chain's result, may become its next post-op."""
        return (
            self.is_private(chain.output, chain.nodes[-1], node)
            and self.on_onednn(node)
            and self._is_enabled(chain, node)
            and self._has_room(chain, node)
            and self._is_post_op(chain.output, node)
        )

    def is_private(self, value: Value, producer: Node, reader: Node) -> Verdict:
        """Fusing removes `value`, so nothing else may need it."""
        if self.graph.sole_reader(value):
            return YES
        if self.graph.is_output(value):
            return Verdict(f"the result of {producer.last_name!r} is a graph output")
        if other := next((node for node in self.graph.readers(value) if node is not reader), None):
            return Verdict(f"the result of {producer.last_name!r} is also read by {other.name!r}")
        return Verdict(f"it reads the result of {producer.last_name!r} twice")

    def _is_enabled(self, chain: Chain, node: Node) -> Verdict:
        switch = self.backend.switch_against(chain.head.op, link_kind(node) or "")
        return Verdict(f"{switch} is set") if switch else YES

    def _has_room(self, chain: Chain, node: Node) -> Verdict:
        if chain.head.op == "batch_norm" and (chain.links or node.op != "relu"):
            return Verdict("a batch norm carries one relu and nothing else")
        if chain.head.op not in CHANNEL_AXES and node.op not in ELTWISE:
            return Verdict(
                "only a layer carries a post-op with an operand; oneDNN's binary kernel misreads it"
            )
        return Verdict("one primitive carries no more post-ops") if len(chain.links) >= MAX_LINKS else YES

    def _is_post_op(self, value: Value, node: Node) -> Verdict:
        if node.output.shape != value.shape:
            return Verdict(f"it broadcasts {value.shape} to {node.output.shape}")
        if node.inputs[0] is not value and not (
            node.op in BINARY and (BINARY[node.op].commutes or node.op == "sub")
        ):
            return Verdict("a post-op takes the chain's result as its first operand only")
        if node.op == "batch_norm" and not all(statistic.constant for statistic in node.operands[1:]):
            return Verdict("its statistics are not constants")
        return YES
