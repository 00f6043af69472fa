"""Softmax, reductions and ranges on our own kernels: see lines.c."""

from __future__ import annotations

from dnnlfuse.graph import Value
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.native.pooling import column_sums, over_middle_axis
from dnnlfuse.kernels.reductions import arrangements
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.plan.steps import Tensor
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import example, varies

_LONG_COLUMN = 16


def softmax(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal:
    x, axis = chain.head.operands[0], chain.head.attrs["axis"]
    layout, short = with_lines_along(plan, x, axis), plan.target.microkernels["short_softmax"]
    if chain.head.op == "softmax" and not varies(x.shape[axis]) and x.shape[axis] <= short.tile.span:
        kernel = short
    return NativeProposal(
        kernel, _fields(Read(x, layout), x.type.size // x.shape[axis], x.shape[axis]), layout
    )


def reduce(plan: PlanBuilder, chain: Chain, pooling: Microkernel) -> NativeProposal | None:
    function = chain.head.attrs["function"]
    if not (kernel := plan.target.microkernels.get(function)):
        return None
    for source, result, (outer, along, inner) in arrangements(plan, chain.head):
        if inner == 1:
            return NativeProposal(kernel, _fields(source, outer, along), result)
        if function in ("sum", "mean") and example(along) >= _LONG_COLUMN:
            return column_sums(plan, source, (outer, along, inner), inner, result, function == "mean")
        if function != "min":
            return NativeProposal(pooling, over_middle_axis(source, outer, along, inner, function), result)
    return None


def arg_reduce(plan: PlanBuilder, chain: Chain, _: Microkernel) -> NativeProposal:
    node, x = chain.head, chain.head.operands[0]
    kernel, axis = plan.target.microkernels[f"arg_{node.attrs['function']}"], node.attrs.get("axis")
    order = None if axis is None else sorted(range(x.rank), key=lambda other: other == axis % x.rank)
    lines = node.output.type.size
    fields = _fields(
        Read(x, Layout.plain(x.type, order)), lines, x.type.size if axis is None else x.shape[axis]
    )
    return NativeProposal(kernel, fields, Layout.plain(node.output.type), precision="int64")


def measure_range(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, x = chain.head, chain.head.operands[0]
    if node.attrs["dtype"] != "uint8" or x.dtype != FLOAT32 or len(node.outputs) != 2:
        return None
    scale, zero_point = node.outputs
    written = Tensor.fresh(Layout.plain(zero_point.type))
    source = Read(x, Layout.plain(x.type, plan.layout_of(x).order))
    fields = {"count": x.type.size, "x": source, "zero_point": written}
    return NativeProposal(kernel, fields, Layout.plain(scale.type), further_results={zero_point: written})


def with_lines_along(plan: PlanBuilder, x: Value, axis: int) -> Layout:
    """With that axis innermost. The order of the lines does not matter."""
    return Layout.plain(x.type, sorted(plan.layout_of(x).order, key=lambda other: other == axis % x.rank))


def _fields(source: Read, lines: int, length: int) -> Fields:
    return {"lines": lines, "length": length, "x": source}
