"""Max and average pooling."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dnnlfuse.graph import Node
from dnnlfuse.graph.eltwise import Stage
from dnnlfuse.graph.queries import window_of
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.epilogue import Epilogue, dequantizing
from dnnlfuse.kernels.onednn.post_ops import with_post_ops
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import BFLOAT16, Layout
from dnnlfuse.plan.proposal import Proposal, Read
from dnnlfuse.selectors import Chain
from dnnlfuse.selectors.problems import sliding_of


def pooling(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node, x = chain.head, chain.head.operands[0]
    window = window_of(node)
    algorithm = _algorithm(node, window)
    if algorithm is None or window.can_miss_data:
        return

    def propose(source: Layout, dtype: np.dtype[Any], *leading: Stage) -> Proposal:
        result = source.like(node.output.type) if source.block else Layout.channels_last(node.output.type)
        result, epilogue = (
            result.holding(dtype),
            Epilogue.of(chain, leading=leading).with_quantization_folded(),
        )
        find = functools.partial(
            operations.pooling, algorithm, source.descriptor, result.descriptor, sliding_of(window)
        )
        return with_post_ops(find, {Arg.SRC: Read(x, source)}, result, epilogue)

    current, fixed = plan.layout_of(x), plan.fixed_quantization(x)
    as_stored = Layout.channels_last(current.type)
    # Padding that counts stands for real zero, which oneDNN takes to be the code 0.
    if fixed and not (fixed.zero_point and algorithm == "pooling_avg_include_padding"):
        if node.op == "max_pool" and not chain.links:  # The largest code is the code of the largest value.
            yield replace(propose(as_stored, current.dtype), quantization=plan.tensor(x).quantization)
        yield propose(as_stored, chain.output.dtype, dequantizing(fixed))
        if chain.links and node.op == "max_pool":
            return  # Splitting off the quantization is cheaper than pooling in float.
    if current.dtype == BFLOAT16 and not chain.links:
        yield propose(as_stored, BFLOAT16)
    for layout in [*([current] if current.block else []), Layout.channels_last(x.type)]:
        yield propose(layout, chain.output.dtype)


def _algorithm(node: Node, window: Window) -> str | None:
    if node.op == "max_pool":
        return "pooling_max"
    if not (node.attrs.get("count_pads") and window.is_padded):
        return "pooling_avg_exclude_padding"
    # oneDNN would count the overhang as padding too.
    return None if any(window.overhang) else "pooling_avg_include_padding"
