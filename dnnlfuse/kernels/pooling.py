"""Max and average pooling."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.graph import Node
from dnnlfuse.graph.operators.layers import pool_window
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.convolution import sliding_of
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.post_ops import PostOps
from dnnlfuse.kernels.proposal import Proposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.selectors import Chain


def pooling(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    node, x = chain.head, chain.head.operands[0]
    window = pool_window(x.shape, **node.attrs)
    algorithm = _algorithm(node, window)
    if algorithm is None or window.can_miss_data:
        return
    current = space.layout_of(x)
    for layout in [*([current] if current.block else []), Layout.channels_last(x.type)]:
        post_ops = PostOps(chain, layout.like(node.output.type))
        found = operations.pooling(
            algorithm,
            layout.descriptor,
            post_ops.result.descriptor,
            window.kernel,
            sliding_of(window),
            post_ops.attributes(),
        )
        yield post_ops.proposal(found, {Arg.SRC: Read(x, layout)})


def _algorithm(node: Node, window: Window) -> str | None:
    if node.op == "max_pool":
        return "pooling_max"
    if not (node.attrs.get("count_pads") and window.is_padded):
        return "pooling_avg_exclude_padding"
    # oneDNN would count the overhang as padding too.
    return None if any(window.overhang) else "pooling_avg_include_padding"
