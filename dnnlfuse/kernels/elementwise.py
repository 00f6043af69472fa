"""Chains that no layer leads: arithmetic between tensors, and activations on their own."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.graph import Value
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.post_ops import PostOps, broadcast_read, eltwise_post_ops
from dnnlfuse.kernels.proposal import Pack, Proposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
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
    if left.shape == node.output.shape:  # oneDNN's fast kernels broadcast the right operand only.
        for layout in space.standard_layouts(left):
            yield from _binary(row.onednn or "", Read(left, layout), right, PostOps(chain, layout))


def eltwise(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    x = chain.head.operands[0]
    stages = eltwise_post_ops(chain.head)
    for layout in space.standard_layouts(x):
        if len(stages) == 1 and not chain.links:
            yield Proposal(
                operations.eltwise(stages[0], layout.descriptor), {Arg.SRC: Read(x, layout)}, layout
            )
        else:
            # The eltwise primitive carries no further functions, but a product with 1 does.
            post_ops = PostOps(chain, layout, leading=stages)
            yield from _binary("binary_mul", Read(x, layout), Read.numbers(1).value, post_ops)


def _binary(algorithm: str, left: Read, right: Value, post_ops: PostOps) -> Iterator[Proposal]:
    if post_ops.is_expressible:
        other = broadcast_read(right, left.layout)
        seen = other.layout.with_rank(left.value.rank)
        found = operations.binary(
            algorithm,
            left.layout.descriptor,
            seen.descriptor,
            post_ops.result.descriptor,
            post_ops.attributes(),
        )
        yield post_ops.proposal(found, {Arg.SRC: left, Arg.SRC_1: other})


def prelu(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    x, slopes = chain.head.operands
    for layout in space.standard_layouts(x):
        # The fast kernel wants the slopes in the data's own style of layout, so they go in as weights.
        plain = Layout.plain(slopes.type).with_rank(x.rank)
        found = operations.prelu(layout.descriptor, layout.like(plain.type).descriptor)
        yield Proposal(found, {Arg.SRC: Read(x, layout), Arg.WEIGHTS: Pack(slopes, plain)}, layout)
