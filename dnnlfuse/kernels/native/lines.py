"""Softmax, layer norm, sums and means on our own kernels: see lines.c."""

from __future__ import annotations

from dnnlfuse.graph import Value
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.pooling import over_middle_axis
from dnnlfuse.kernels.reductions import arrangements
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.selectors import Chain


def softmax(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    if not costs.serves_any_size(plan.target):
        return None
    x = chain.head.operands[0]
    source, fields = _along(plan, x, chain.head.attrs["axis"] % x.rank)
    return NativeProposal(kernel, fields, source)


def layer_norm(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    if not costs.serves_any_size(plan.target):
        return None
    node, x = chain.head, chain.head.operands[0]
    source, fields = _along(plan, x, x.rank - 1)
    gamma, beta = (value and Read.plain(value) for value in (node.optional(1), node.optional(2)))
    return NativeProposal(
        kernel, {**fields, "gamma": gamma, "beta": beta, "epsilon": node.attrs["epsilon"]}, source
    )


def reduce(plan: PlanBuilder, chain: Chain, pooling: Microkernel) -> NativeProposal | None:
    function = chain.head.attrs["function"]
    if not costs.serves_any_size(plan.target) or function not in ("sum", "mean"):
        return None
    for source, result, (outer, along, inner) in arrangements(plan, chain.head):
        if inner == 1:
            return NativeProposal(plan.target.microkernels[function], _fields(source, outer, along), result)
        return NativeProposal(
            pooling, over_middle_axis(source, outer, along, inner, function == "mean"), result
        )
    return None


def _along(plan: PlanBuilder, x: Value, axis: int) -> tuple[Layout, Fields]:
    """With that axis innermost. The order of the lines does not matter."""
    layout = Layout.plain(x.type, sorted(plan.layout_of(x).order, key=lambda index: index == axis))
    return layout, _fields(Read(x, layout), x.type.size // x.shape[axis], x.shape[axis])


def _fields(source: Read, lines: int, length: int) -> Fields:
    return {"lines": lines, "length": length, "x": source, "gamma": None, "beta": None, "epsilon": 0}
