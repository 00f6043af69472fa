"""Convolution and its transpose, with their post-ops."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.graph import Node
from dnnlfuse.graph.operators.layers import conv_window, deconv_window
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.layer import Layer
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.post_ops import PostOps
from dnnlfuse.kernels.proposal import Proposal
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.sliding import Sliding
from dnnlfuse.selectors import Chain

# With so few channels, the blocked kernels read a plain image directly.
_IMAGE_CHANNELS = 3


def sliding_of(window: Window) -> Sliding:
    return Sliding(window.strides, window.dilations, window.before, window.reach)


def convolution(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    node = chain.head
    x, weight = node.operands[:2]
    transposed = node.op == "deconv"
    window = (deconv_window if transposed else conv_window)(x.shape, weight.shape, **node.attrs)
    groups, (filters, *rest) = node.attrs.get("groups", 1), weight.shape
    weight_shape, scale_mask = (
        ((groups, filters // groups, *rest), 0b11) if groups > 1 else (weight.shape, 0b1)
    )
    for layer in Layer.forms(space, node):
        for source, result in _layouts(node, 0 if layer.quantization or transposed else space.channel_block):
            for post_ops in PostOps.options(space, chain, layer.stored(space, chain.output, result)):
                given = layer.operands(source, weight_shape, post_ops, scale_mask, window.is_padded)
                found = operations.convolution(
                    given.source.layout.descriptor,
                    given.weight_descriptor,
                    given.bias_descriptor,
                    post_ops.result.descriptor,
                    sliding_of(window),
                    given.attributes,
                    transposed,
                )
                if found and not (transposed and _is_poor_deconvolution(found.name, chain)):
                    yield given.proposal(found)


def _is_poor_deconvolution(name: str, chain: Chain) -> bool:
    """The strided kernel can be wrong, and the generic one applies post-ops in scalar code."""
    return "strided" in name or (name.startswith("conv:") and bool(chain.links))


def _layouts(node: Node, block: int) -> Iterator[tuple[Layout, Layout]]:
    x, y = node.operands[0].type, node.output.type
    source, result = Layout.blocked(x, block), Layout.blocked(y, block)
    if result.block and source.block:
        yield source, result
    elif result.block and x.shape[1] <= _IMAGE_CHANNELS:
        yield Layout.plain(x), result
    yield Layout.channels_last(x), Layout.channels_last(y)
