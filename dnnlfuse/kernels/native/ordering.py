"""The top k and non-maximum suppression on our own kernels: see ordering.c."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Value
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.lines import with_lines_along
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.plan.steps import Tensor
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import larger, smaller

_MOST_RANKED = 1 << 31
_RANK_BYTES = 8


def top_k(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, x, axis = chain.head, chain.head.operands[0], chain.head.attrs["axis"]
    length, count = x.shape[axis], node.output.shape[axis]
    if length > _MOST_RANKED or not costs.heap_is_faster(count):
        return None
    source = with_lines_along(plan, x, axis)
    order = sorted(source.order, key=lambda other: other == axis % x.rank)
    result = Layout.plain(node.output.type, order)
    indices = Tensor.fresh(result.holding(np.dtype(np.int64)))
    fields = {
        "lines": x.type.size // length,
        "length": length,
        "count": count,
        "sign": 1 if node.attrs["largest"] else -1,
        "indices": indices,
        "x": Read(x, source),
    }
    return NativeProposal(kernel, fields, result, further_results=dict.fromkeys(node.outputs[1:], indices))


def select_boxes(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    """A threshold that the call brings may be invalid, which the reference reports."""
    node, (boxes, scores, threshold), least = chain.head, chain.head.operands[:3], chain.head.optional(3)
    (batch, classes, count), most = scores.shape, threshold.scalar()
    if most is None or not 0 <= most <= 1 or count > _MOST_RANKED or (least and least.type.size != 1):
        return None
    limit = smaller(larger(node.attrs["limit"], 0), count)
    found = Tensor.fresh(Layout.plain(node.output.type.with_shape(())))
    fields = {
        "batch": batch,
        "classes": classes,
        "count": count,
        "limit": limit,
        "centred": node.attrs["centred"],
        "threshold": most,
        "found": found,
        "scratch": Scratch(_RANK_BYTES * count + kernel.tile.channels * limit * FLOAT32.itemsize),
        "boxes": Read.plain(boxes),
        "scores": Read.plain(scores),
        "score_above": least and Read.plain(least),
    }
    further: dict[Value, Tensor] = dict.fromkeys(node.outputs[1:], found)
    return NativeProposal(kernel, fields, Layout.plain(node.output.type), further_results=further)
