"""Convolution, with its post-ops."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.graph import Node, TensorType
from dnnlfuse.graph.operators.layers import conv_window
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.layout import ONEDNN_TYPES, Layout
from dnnlfuse.kernels.post_ops import PostOps
from dnnlfuse.kernels.proposal import Pack, Proposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.selectors import Chain

# With so few channels, the blocked kernels read a plain image directly.
_IMAGE_CHANNELS = 3


def sliding_of(window: Window) -> operations.Sliding:
    return operations.Sliding(window.strides, window.dilations, window.before, window.reach)


def any_layout(type: TensorType) -> Descriptor:
    return Descriptor.tagged(type.shape, ONEDNN_TYPES[type.dtype])


def convolution(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    node = chain.head
    (x, weight), bias = node.operands[:2], node.optional(2)
    groups = node.attrs.get("groups", 1)
    filters, *rest = weight.shape
    weights = Layout.plain(
        weight.type.with_shape([groups, filters // groups, *rest]) if groups > 1 else weight.type
    )
    sliding = sliding_of(conv_window(x.shape, weight.shape, **node.attrs))
    parameters: dict[int, Read | Pack] = {Arg.WEIGHTS: Pack(weight, weights)}
    if bias:
        parameters[Arg.BIAS] = Read.plain(bias)
    for source, result in _layouts(space, node):
        for post_ops in PostOps.options(space, chain, result):
            found = operations.convolution(
                source.descriptor,
                any_layout(weights.type),
                bias and Layout.plain(bias.type).descriptor,
                result.descriptor,
                sliding,
                post_ops.attributes(),
            )
            yield post_ops.proposal(found, {Arg.SRC: Read(x, source), **parameters})


def _layouts(space: Workspace, node: Node) -> Iterator[tuple[Layout, Layout]]:
    x, y = node.operands[0].type, node.output.type
    source, result = Layout.blocked(x, space.channel_block), Layout.blocked(y, space.channel_block)
    if result.block and source.block:
        yield source, result
    elif result.block and x.shape[1] <= _IMAGE_CHANNELS:
        yield Layout.plain(x), result
    yield Layout.channels_last(x), Layout.channels_last(y)
