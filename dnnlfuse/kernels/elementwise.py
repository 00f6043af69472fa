"""Chains that no layer leads: arithmetic between tensors, and activations on their own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.post_ops import PostOps, broadcast_read, eltwise_post_ops
from dnnlfuse.kernels.proposal import Pack, Proposal, Read
from dnnlfuse.kernels.rescaling import linear
from dnnlfuse.kernels.steps import precision_of
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import cpu, operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.attributes import EltwisePostOp, PostOp
from dnnlfuse.selectors import Chain


def binary(space: Workspace, chain: Chain) -> Iterator[Proposal]:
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
    first, second = space.fixed_quantization(left), space.fixed_quantization(right)
    for layout in space.standard_layouts(left):
        reads = Read(left, layout), broadcast_read(right, layout)
        if node.op == "add" and first and second:
            offset = linear(1.0, -first.scale * first.zero_point - second.scale * second.zero_point)
            codes = [_as_stored(space, read) for read in reads]
            yield _binary("binary_add", chain, codes, [offset], scales=(first.scale, second.scale))
        yield _binary(row.onednn or "", chain, reads)


def eltwise(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    x = chain.head.operands[0]
    stages, fixed = eltwise_post_ops(chain.head), space.fixed_quantization(x)
    # The eltwise primitive takes one function and one type, but a product with 1 takes any.
    one = Read.numbers(1)
    for layout in space.standard_layouts(x):
        read = Read(x, layout)
        if fixed:
            real = linear(fixed.scale, -fixed.scale * fixed.zero_point)
            yield _binary("binary_mul", chain, [_as_stored(space, read), one], [real, *stages])
        if len(stages) == 1 and not chain.links:
            yield Proposal(_single_function(stages[0], layout), {Arg.SRC: read}, layout)
        else:
            yield _binary("binary_mul", chain, [read, one], stages)


def _single_function(stage: EltwisePostOp, layout: Layout) -> operations.Found:
    found = operations.eltwise(stage, layout.descriptor)
    # In the negative tail, oneDNN's GELU for AVX-512 has four times the error of that for AVX2.
    if stage.algorithm == "eltwise_gelu_erf" and cpu.has(cpu.Isa.AVX512_CORE):
        while found and "avx2" not in found.name:
            found = found if found.advance() else None
    return found


def _as_stored(space: Workspace, read: Read) -> Read:
    return Read(read.value, read.layout.holding(space.layout_of(read.value).dtype))


def _binary(
    algorithm: str,
    chain: Chain,
    reads: Sequence[Read],
    leading: Sequence[PostOp] = (),
    scales: Sequence[float] = (),
) -> Proposal:
    left, right = reads
    post_ops = PostOps(chain, left.layout, leading=leading)
    factors = {
        Arg.SCALES + arg: Read.numbers(scale)
        for arg, scale in zip((Arg.SRC, Arg.SRC_1), scales, strict=False)
    }
    found = operations.binary(
        algorithm,
        left.layout.descriptor,
        right.layout.with_rank(left.value.rank).descriptor,
        post_ops.result.descriptor,
        post_ops.attributes(dict.fromkeys(factors, 0)),
    )
    return post_ops.proposal(
        found, {Arg.SRC: left, Arg.SRC_1: right, **factors}, precision_of(left.layout.dtype)
    )


def prelu(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    x, slopes = chain.head.operands
    for layout in space.standard_layouts(x):
        # The fast kernel wants the slopes in the data's own style of layout, so they go in as weights.
        plain = Layout.plain(slopes.type).with_rank(x.rank)
        found = operations.prelu(layout.descriptor, layout.like(plain.type).descriptor)
        yield Proposal(found, {Arg.SRC: Read(x, layout), Arg.WEIGHTS: Pack(slopes, plain)}, layout)
