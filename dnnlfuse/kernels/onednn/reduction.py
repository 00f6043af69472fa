"""Sums and means along axes, in whichever order the tensor already lies."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dnnlfuse.graph import Shape, TensorType
from dnnlfuse.graph.operators.reductions import reduced_axes
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.attributes import Attributes, EltwisePostOp
from dnnlfuse.onednn.problem import Sliding
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Proposal, Read
from dnnlfuse.selectors import Chain

_FUNCTIONS = ("sum", "mean")


def reduce(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node, x = chain.head, chain.head.operands[0]
    function, axes = node.attrs["function"], reduced_axes(node.attrs.get("axes"), x.rank)
    if function not in _FUNCTIONS or x.type.size == node.output.type.size:
        return
    kept = [axis for axis in range(x.rank) if axis not in axes]
    orders = [layout.order for layout in plan.standard_layouts(x) if not layout.block]
    for order in [*orders, (*kept, *axes)]:
        if sizes := _around(x.shape, order, axes):
            result = Layout.plain(
                x.type.with_shape([x.shape[axis] for axis in kept]),
                [kept.index(a) for a in order if a in kept],
            )
            source = Read(x, Layout.plain(x.type, order))
            if shaped := result.reshaped(node.output.shape):
                yield Proposal(_over_middle_axis(function, *sizes), {Arg.SRC: source}, shaped)


def _around(shape: Shape, order: Shape, axes: Shape) -> tuple[int, int, int] | None:
    """How many elements lie outside, along and inside the reduced axes, if those are neighbours in memory."""
    order = tuple(axis for axis in order if shape[axis] > 1)
    positions = [position for position, axis in enumerate(order) if axis in axes]
    start, stop = positions[0], positions[-1] + 1
    outer, along, inner = (
        math.prod(shape[a] for a in part) for part in (order[:start], order[start:stop], order[stop:])
    )
    return (outer, along, inner) if stop - start == len(positions) else None


def _over_middle_axis(function: str, outer: int, along: int, inner: int) -> operations.Found:
    if inner == 1:
        rows, results = (Layout.plain(TensorType((outer, size))).descriptor for size in (along, 1))
        return operations.reduction(f"reduction_{function}", rows, results)
    # oneDNN's reduction is fast along the innermost axis only, but pooling is along any other.
    column, pixel = (
        Layout.channels_last(TensorType((outer, inner, size, 1))).descriptor for size in (along, 1)
    )
    attributes = Attributes([EltwisePostOp("eltwise_linear", along)] if function == "sum" else [])
    return operations.pooling(
        "pooling_avg_exclude_padding", column, pixel, Sliding.uniform((along, 1)), attributes
    )
