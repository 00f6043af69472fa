"""Concatenation."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.kernels.codes import shared_quantization
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.proposal import Proposal, Read
from dnnlfuse.plan.steps import precision_of
from dnnlfuse.selectors import Chain


def concat(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node = chain.head
    largest = max(node.operands, key=lambda part: (part.constant is None, part.type.size))
    quantization = shared_quantization(plan, node.operands)
    dtype = plan.layout_of(largest).dtype if quantization else largest.dtype
    for style in plan.standard_layouts(largest):
        parts = [Read(part, style.like(part.type).holding(dtype)) for part in node.operands]
        result = style.like(node.output.type).holding(dtype)
        if all(part.layout.block == result.block for part in parts):
            descriptors = [part.layout.descriptor for part in parts]
            found = operations.concat(descriptors, result.descriptor, node.attrs["axis"] % node.output.rank)
            sources = dict(enumerate(parts, Arg.MULTIPLE_SRC))
            yield Proposal(found, sources, result, precision=precision_of(dtype), quantization=quantization)
