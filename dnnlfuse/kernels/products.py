"""Fully connected layers, with their post-ops."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dnnlfuse.graph import Shape
from dnnlfuse.kernels.convolution import any_layout
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.post_ops import PostOps
from dnnlfuse.kernels.proposal import Pack, Proposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.selectors import Chain


def fully_connected(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    node = chain.head
    (x, weight), bias = node.operands[:2], node.optional(2)
    sources: dict[int, Read | Pack] = {
        Arg.SRC: Read.plain(x),
        Arg.WEIGHTS: Pack(weight, Layout.plain(weight.type)),
    }
    if bias:
        sources[Arg.BIAS] = Read.plain(bias)
    rows, result = x.shape[:-1], Layout.plain(node.output.type)
    for post_ops in PostOps.options(space, chain, result, lambda layout: _as_matrix(layout, rows)):
        found = operations.inner_product(
            _matrix(Layout.plain(x.type)).descriptor,
            any_layout(weight.type),
            bias and Layout.plain(bias.type).descriptor,
            _matrix(result).descriptor,
            post_ops.attributes(),
        )
        yield post_ops.proposal(found, sources)


def _matrix(plain: Layout) -> Layout:
    return Layout.plain(plain.type.with_shape([math.prod(plain.shape[:-1]), plain.shape[-1]]))


def _as_matrix(operand: Layout, rows: Shape) -> Layout | None:
    """Once the leading axes are merged, an operand must vary along all of them or along none."""
    return _matrix(operand) if operand.shape[:-1] in (rows, (1,) * len(rows)) else None
