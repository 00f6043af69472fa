"""Chains on our C kernels. A kernel proposes where it is right, and where `costs` finds it the faster."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.kernels.native import (
    costs,
    depthwise,
    depthwise_int8,
    direct,
    direct_int8,
    elementwise,
    lines,
    matmul,
    planar,
    pooling,
    resampling,
    winograd,
)
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.proposal import NativeProposal
from dnnlfuse.selectors import Chain

Kernel = Callable[[PlanBuilder, Chain, Microkernel], NativeProposal | None]

_ELEMENTWISE = (*ELTWISE, *BINARY, "prelu", "quantize", "where", "isnan")
# For each head, in order of preference: the microkernel that is needed, and what lowers a chain to it.
KERNELS: dict[str, Mapping[str, Kernel]] = {
    "conv": {
        "winograd": winograd.winograd,
        "winograd_int8": winograd.winograd_int8,
        "planar": planar.planar,
        "direct": direct.direct,
        "direct_int8": direct_int8.direct_int8,
        "depthwise": depthwise.depthwise,
        "depthwise_int8": depthwise_int8.depthwise_int8,
    },
    "fc": {"direct": direct.direct, "direct_int8": direct_int8.direct_int8},
    "matmul": {"matmul": matmul.matmul},
    "batch_norm": {"depthwise": depthwise.batch_norm, "elementwise": elementwise.elementwise},
    **{op: {op: lines.softmax} for op in ("softmax", "log_softmax")},
    "layer_norm": {"layer_norm": lines.layer_norm},
    "reduce": {"pooling": lines.reduce},
    **{op: {"pooling": pooling.pooling} for op in ("max_pool", "avg_pool", "sum_pool")},
    **{op: {"elementwise": elementwise.elementwise} for op in _ELEMENTWISE},
    "resample": {"resample_axis": resampling.resample_axis},
}


def propose(plan: PlanBuilder, chain: Chain) -> NativeProposal | None:
    if costs.is_faster_in_bf16(plan.target, chain.head):
        return None
    for name, lower in KERNELS.get(chain.head.op, {}).items():
        if (kernel := plan.target.microkernels.get(name)) and (proposal := lower(plan, chain, kernel)):
            return proposal
    return None
