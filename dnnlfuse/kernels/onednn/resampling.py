"""Resizing with pixel centres aligned."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.passes.resampling import centred_mode
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Proposal, Read
from dnnlfuse.selectors import Chain


def resample(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node, x = chain.head, chain.head.operands[0]
    if mode := centred_mode(node):
        current = plan.layout_of(x)
        source = current if current.block else Layout.channels_last(x.type)
        result = source.like(node.output.type)
        found = operations.resampling(f"resampling_{mode}", source.descriptor, result.descriptor)
        yield Proposal(found, {Arg.SRC: Read(x, source)}, result)
