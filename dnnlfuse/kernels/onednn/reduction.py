"""Sums and means along axes, in whichever order the tensor already lies."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.graph import TensorType
from dnnlfuse.kernels.reductions import arrangements
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.attributes import Attributes, EltwisePostOp
from dnnlfuse.onednn.problem import Sliding
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Proposal
from dnnlfuse.selectors import Chain

FUNCTIONS = ("sum", "mean")


def reduce(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    if (function := chain.head.attrs["function"]) in FUNCTIONS:
        for source, result, extents in arrangements(plan, chain.head):
            yield Proposal(_over_middle_axis(function, *extents), {Arg.SRC: source}, result)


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
