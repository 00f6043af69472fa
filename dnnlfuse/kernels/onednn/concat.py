"""Concatenation."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.graph import Node
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.proposal import Proposal, Read
from dnnlfuse.plan.steps import Quantization, precision_of
from dnnlfuse.selectors import Chain


def concat(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node = chain.head
    largest = max(node.operands, key=lambda part: (part.constant is None, part.type.size))
    quantization = _shared_quantization(plan, node)
    dtype = plan.layout_of(largest).dtype if quantization else largest.dtype
    for style in plan.standard_layouts(largest):
        parts = [Read(part, style.like(part.type).holding(dtype)) for part in node.operands]
        result = style.like(node.output.type).holding(dtype)
        if all(part.layout.block == result.block for part in parts):
            descriptors = [part.layout.descriptor for part in parts]
            found = operations.concat(descriptors, result.descriptor, node.attrs["axis"] % node.output.rank)
            sources = dict(enumerate(parts, Arg.MULTIPLE_SRC))
            yield Proposal(found, sources, result, precision=precision_of(dtype), quantization=quantization)


def _shared_quantization(plan: PlanBuilder, node: Node) -> Quantization | None:
    """Set if every operand is stored as codes that mean the same."""
    tensors = [plan.tensor(part) for part in node.operands]
    meanings = {
        (tensor.layout.dtype, tensor.quantization and (tensor.quantization.fixed or tensor.quantization))
        for tensor in tensors
    }
    return tensors[0].quantization if len(meanings) == 1 else None
