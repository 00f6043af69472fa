"""The support predicates: what may run on oneDNN, and what may join a chain. Every selector asks these."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph, Node, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.graph.operators.quantized import INT8, UINT8, is_per_tensor
from dnnlfuse.graph.queries import is_depthwise, is_int8, traits_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.graph.weight_scales import PAIR_LIMIT
from dnnlfuse.onednn.faults import fault_in
from dnnlfuse.onednn.platform import Platform
from dnnlfuse.selectors.chain import Chain
from dnnlfuse.selectors.problems import problem_of
from dnnlfuse.selectors.saturation import extent_of
from dnnlfuse.sizes import alike, example, varies

# oneDNN takes 32 post-ops, and a link makes two at most.
MAX_LINKS = 15


@dataclass(frozen=True)
class Verdict:
    """True when there is no objection."""

    objection: str | None = None

    def __bool__(self) -> bool:
        return self.objection is None


YES = Verdict()


def type_besides_float32(node: Node) -> str | None:
    """Among the operands that are computed with."""
    floats = node.inputs[:1] if traits_of(node).parameters == "taps" else node.inputs
    return next((value.dtype.name for value in floats if value and value.dtype != FLOAT32), None)


@dataclass(frozen=True)
class Support:
    graph: Graph
    backend: Backend
    platform: Platform
    _verdicts: dict[Node, Verdict] = field(default_factory=dict)

    def on_onednn(self, node: Node) -> Verdict:
        """Whether oneDNN computes this node right, for these types."""
        if node not in self._verdicts:
            self._verdicts[node] = self._on_onednn(node)
        return self._verdicts[node]

    def runs_in_int8(self, layer: Node) -> Verdict:
        if layer.op == "deconv":  # It runs as the convolution of its phases, which is checked in its turn.
            if layer.attrs.get("groups", 1) > 1 or max(layer.attrs.get("dilations") or [1]) > 1:
                return Verdict("a transposed convolution with groups or dilation has no int8 form")
            is_usual = layer.output.rank <= 4 and layer.output.type.size and layer.operands[0].type.size
            return Verdict(
                None
                if is_usual and not type_besides_float32(layer)
                else "it has no int8 form at this type and shape"
            )
        return self.on_onednn(layer) and self._is_sound(layer, in_int8=True)

    def exact_weight_parts(self, layer: Node, codes: Value) -> int:
        """Into how many summands a weight's codes must be divided for int8 arithmetic to be exact."""
        assert codes.constant
        extent = extent_of(codes.constant)
        if extent.saturates and not self.platform.has_vnni and not is_depthwise(layer):
            return max(2, math.ceil(max(-extent.lowest, extent.highest) / (PAIR_LIMIT // 2)))
        return math.ceil(max(extent.lowest / -128, extent.highest / 127, 1))

    def may_grow(self, chain: Chain) -> bool:
        """Whether this chain's primitive can carry any more nodes."""
        can_carry = traits_of(chain.head).carries is not None and chain.output.dtype == FLOAT32
        return can_carry and self.backend.fuses and bool(self.on_onednn(chain.head))

    def can_absorb(self, chain: Chain, node: Node) -> Verdict:
        """Whether `node`, which reads the chain's result, may become its next post-op."""
        return (
            self.is_private(chain.output, chain.nodes[-1], node)
            and self.on_onednn(node)
            and self._is_enabled(chain, node)
            and self._has_room(chain, node)
            and self._is_post_op(chain.output, node)
            and self._brings_no_fault(chain, node)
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

    def _on_onednn(self, node: Node) -> Verdict:
        if any(value.type.size == 0 for value in (*node.operands, *node.outputs)):
            return Verdict("a tensor is empty")
        if node.op in ("quantize", "dequantize"):
            return self._converts(node)
        if other := type_besides_float32(node):
            return Verdict(f"oneDNN has no kernel for {other}")
        if (node.op in ELTWISE and not ELTWISE[node.op].stages(node.attrs)) or (
            node.op in BINARY and not BINARY[node.op].onednn
        ):
            return Verdict(f"oneDNN has no algorithm for {node.op}")
        return self._is_sound(node, in_int8=False)

    def _converts(self, node: Node) -> Verdict:
        codes, real = (node.output, node.operands[0])[:: 1 if node.op == "quantize" else -1]
        if codes.dtype not in (INT8, UINT8) or {real.dtype, node.operands[1].dtype} != {FLOAT32}:
            return Verdict(f"oneDNN has no kernel between {real.dtype} and {codes.dtype}")
        return YES if is_per_tensor(node) else Verdict("it has a scale for each channel")

    def _is_sound(self, node: Node, in_int8: bool, link: Node | None = None) -> Verdict:
        if varies([value.shape for value in (*node.operands, *node.outputs)]):
            return YES  # If oneDNN is to run it, this is asked again with a call's sizes.
        fault = traits_of(node).onednn and fault_in(problem_of(node, in_int8, link), self.platform)
        return Verdict(fault.reason) if fault else YES

    def _brings_no_fault(self, chain: Chain, link: Node) -> Verdict:
        """A head that has one by itself gets no primitive anyway, and a C kernel may still carry the link."""
        head = chain.head
        verdict = self._is_sound(head, is_int8(head), link)
        return verdict if verdict or self._is_sound(head, is_int8(head)) else YES

    def _is_enabled(self, chain: Chain, node: Node) -> Verdict:
        switch = self.backend.switch_against(chain.head.op, traits_of(node).link or "")
        return Verdict(f"{switch} is set") if switch else YES

    def _has_room(self, chain: Chain, node: Node) -> Verdict:
        carries = traits_of(chain.head).carries
        if carries == "relu" and (chain.links or node.op != "relu"):
            return Verdict("a batch norm carries one relu and nothing else")
        if carries == "quantize" and node.op != "quantize":
            return Verdict("pooling carries a quantization and nothing else")
        return Verdict("one primitive carries no more post-ops") if len(chain.links) >= MAX_LINKS else YES

    def _is_post_op(self, value: Value, node: Node) -> Verdict:
        if not alike(node.output.shape, value.shape):
            return Verdict(f"it broadcasts {example(value.shape)} to {example(node.output.shape)}")
        if node.inputs[0] is not value and not (
            node.op in BINARY and (BINARY[node.op].commutes or node.op == "sub")
        ):
            return Verdict("a post-op takes the chain's result as its first operand only")
        if node.op == "quantize" and not (
            node.operands[2].constant and 0 < (node.operands[1].scalar() or 0) < math.inf
        ):
            return Verdict("its scale is not a positive constant")
        if node.op == "batch_norm" and not all(statistic.constant for statistic in node.operands[1:]):
            return Verdict("its statistics are not constants")
        return YES
