"""Max and average pooling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dnnlfuse.graph import Node
from dnnlfuse.graph.operators.layers import pool_window
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.convolution import sliding_of
from dnnlfuse.kernels.layout import BFLOAT16, Layout
from dnnlfuse.kernels.post_ops import PostOps
from dnnlfuse.kernels.proposal import Proposal, Read
from dnnlfuse.kernels.rescaling import linear
from dnnlfuse.kernels.steps import precision_of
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

    def propose(source: Layout, result: Layout, post_ops: PostOps) -> Proposal:
        found = operations.pooling(
            algorithm,
            source.descriptor,
            result.descriptor,
            window.kernel,
            sliding_of(window),
            post_ops.attributes(),
        )
        proposal = post_ops.proposal(found, {Arg.SRC: Read(x, source)}, precision_of(source.dtype))
        return replace(proposal, result=result)

    current, fixed = space.layout_of(x), space.fixed_quantization(x)
    # Padding that counts stands for real zero, which oneDNN takes to be the code 0.
    if fixed and not (fixed.zero_point and algorithm == "pooling_avg_include_padding"):
        source, result = Layout.channels_last(current.type), Layout.channels_last(node.output.type)
        if node.op == "max_pool" and not chain.links:  # The largest code is the code of the largest value.
            proposal = propose(source, result.holding(source.dtype), PostOps(chain, result))
            yield replace(proposal, quantization=space.tensor(x).quantization)
        post_ops = PostOps(chain, result, leading=[linear(fixed.scale, -fixed.scale * fixed.zero_point)])
        yield propose(source, post_ops.result, post_ops)
        if chain.links and node.op == "max_pool":
            return  # Splitting off the quantization is cheaper than pooling in float.
    if current.dtype == BFLOAT16 and not chain.links:
        result = Layout.channels_last(node.output.type).holding(BFLOAT16)
        yield propose(Layout.channels_last(current.type), result, PostOps(chain, result))
    for layout in [*([current] if current.block else []), Layout.channels_last(x.type)]:
        post_ops = PostOps(chain, layout.like(node.output.type))
        yield propose(layout, post_ops.result, post_ops)


def _algorithm(node: Node, window: Window) -> str | None:
    if node.op == "max_pool":
        return "pooling_max"
    if not (node.attrs.get("count_pads") and window.is_padded):
        return "pooling_avg_exclude_padding"
    # oneDNN would count the overhang as padding too.
    return None if any(window.overhang) else "pooling_avg_include_padding"
