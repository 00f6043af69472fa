"""Quantizing on its own."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.graph import Node
from dnnlfuse.kernels.codes import layout_of_codes
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.attributes import Attributes
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Proposal, Read
from dnnlfuse.plan.steps import Quantization
from dnnlfuse.selectors import Chain


def quantize(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node, x = chain.head, chain.head.operands[0]
    # oneDNN adds the zero point before it rounds, which moves ties. Codes that are returned must be exact.
    if plan.graph.is_output(node.output):
        return
    stored = plan.tensor(x)
    source = stored.layout if stored.layout.suits_onednn else Layout.plain(stored.layout.type)
    reads = Quantization.of(node).arguments(Arg.DST)
    if stored.quantization:
        reads |= stored.quantization.arguments(Arg.SRC)
    result = _layout_for_readers(plan, node)
    if not plan.converts_in_one_step(source, result, Quantization.of(node), stored.quantization):
        source = source if source.is_dense and not source.block else result.holding(source.dtype)
        result = source.holding(result.dtype)
    found = operations.reorder(
        source.descriptor, result.descriptor, Attributes(masks=dict.fromkeys(reads, 0))
    )
    sources = {Arg.SRC: Read(x, source), **{arg: Read.plain(value) for arg, value in reads.items()}}
    yield Proposal(found, sources, result, precision="int8")


def _layout_for_readers(plan: PlanBuilder, node: Node) -> Layout:
    type, current = node.output.type, plan.standard_layouts(node.operands[0])[0]
    own = Layout.channels_last(type) if current.block else current.holding(type.dtype)
    return layout_of_codes(plan.graph, node.output) or own
