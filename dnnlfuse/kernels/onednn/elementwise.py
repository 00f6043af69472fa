"""Chains that no layer leads: arithmetic between tensors, and activations on their own."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.kernels.epilogue import Epilogue, dequantizing
from dnnlfuse.kernels.onednn.post_ops import broadcast_read, eltwise_post_op, with_post_ops
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Pack, Proposal, Read
from dnnlfuse.selectors import Chain


def binary(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node, row = chain.head, BINARY[chain.head.op]
    left, right = node.operands
    if (
        row.commutes
        and (left.shape != node.output.shape or left.constant)
        and right.shape == node.output.shape
    ):
        left, right = right, left
    if left.shape != node.output.shape:  # oneDNN's fast kernels broadcast the right operand only.
        return
    first, second = plan.fixed_quantization(left), plan.fixed_quantization(right)
    for layout in plan.standard_layouts(left):
        reads = Read(left, layout), broadcast_read(right, layout)
        if node.op == "add" and first and second:
            offset = Stage("linear", 1.0, -first.scale * first.zero_point - second.scale * second.zero_point)
            codes = [_as_stored(plan, read) for read in reads]
            yield _binary("binary_add", chain, codes, [offset], scales=(first.scale, second.scale))
        yield _binary(row.onednn or "", chain, reads)


def eltwise(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    x = chain.head.operands[0]
    stages, fixed = ELTWISE[chain.head.op].stages(chain.head.attrs), plan.fixed_quantization(x)
    # The eltwise primitive takes one function and one type, but a product with 1 takes any.
    one = Read.numbers(1)
    for layout in plan.standard_layouts(x):
        read = Read(x, layout)
        if fixed:
            yield _binary("binary_mul", chain, [_as_stored(plan, read), one], [dequantizing(fixed), *stages])
        if len(stages) == 1 and not chain.links:
            yield Proposal(
                operations.eltwise(eltwise_post_op(stages[0]), layout.descriptor), {Arg.SRC: read}, layout
            )
        else:
            yield _binary("binary_mul", chain, [read, one], stages)


def _as_stored(plan: PlanBuilder, read: Read) -> Read:
    return Read(read.value, read.layout.holding(plan.layout_of(read.value).dtype))


def _binary(
    algorithm: str,
    chain: Chain,
    reads: Sequence[Read],
    leading: Sequence[Stage] = (),
    scales: Sequence[float] = (),
) -> Proposal:
    left, right = reads
    result, epilogue = left.layout.holding(chain.output.dtype), Epilogue.of(chain, leading=leading)
    factors = {
        Arg.SCALES + arg: Read.numbers(scale)
        for arg, scale in zip((Arg.SRC, Arg.SRC_1), scales, strict=False)
    }
    second = right.layout.with_rank(left.value.rank).descriptor
    find = functools.partial(operations.binary, algorithm, left.layout.descriptor, second, result.descriptor)
    sources = {Arg.SRC: left, Arg.SRC_1: right, **factors}
    return with_post_ops(
        find, sources, result, epilogue.with_quantization_folded(), masks=dict.fromkeys(factors, 0)
    )


def prelu(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    x, slopes = chain.head.operands
    for layout in plan.standard_layouts(x):
        # The fast kernel wants the slopes in the data's own style of layout, so they go in as weights.
        plain = Layout.plain(slopes.type).with_rank(x.rank)
        found = operations.prelu(layout.descriptor, layout.like(plain.type).descriptor)
        yield Proposal(found, {Arg.SRC: Read(x, layout), Arg.WEIGHTS: Pack(slopes, plain)}, layout)
