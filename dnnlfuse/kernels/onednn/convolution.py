"""Convolution and its transpose, with their post-ops."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from dnnlfuse.graph import Node
from dnnlfuse.graph.queries import window_of
from dnnlfuse.kernels.onednn.layer import Layer
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.problem import in_groups
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Proposal
from dnnlfuse.selectors import Chain
from dnnlfuse.selectors.problems import sliding_of

# With so few channels, the blocked kernels read a plain image directly.
_IMAGE_CHANNELS = 3


def convolution(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node, transposed = chain.head, chain.head.op == "deconv"
    operation = functools.partial(
        operations.convolution, sliding=sliding_of(window_of(node)), transposed=transposed
    )
    weight_shape = in_groups(node.operands[1].shape, node.attrs.get("groups", 1))
    for layer in Layer.forms(plan, chain):
        for source, result in _layouts(node, 0 if layer.is_int8 or transposed else plan.channel_block):
            for proposal in layer.proposals(operation, source, weight_shape, layer.stored(result)):
                if not (transposed and _has_scalar_post_ops(proposal)):
                    yield proposal


def _has_scalar_post_ops(deconvolution: Proposal) -> bool:
    """The generic kernel, which wraps a convolution, applies them in scalar code."""
    found = deconvolution.implementation
    return bool(found and found.name.startswith("conv:") and deconvolution.post_ops)


def _layouts(node: Node, block: int) -> Iterator[tuple[Layout, Layout]]:
    x, y = node.operands[0].type, node.output.type
    source, result = Layout.blocked(x, block), Layout.blocked(y, block)
    if result.block and source.block:
        yield source, result
    elif result.block and x.shape[1] <= _IMAGE_CHANNELS:
        yield Layout.plain(x), result
    yield Layout.channels_last(x), Layout.channels_last(y)
