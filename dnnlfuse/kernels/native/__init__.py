"""Chains on our C kernels. A kernel proposes where it is right, and where `costs` finds it the faster."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.graph.operators.logic import PREDICATES
from dnnlfuse.kernels.native import (
    attention,
    costs,
    depthwise,
    depthwise_int8,
    direct,
    direct_int8,
    dots,
    elementwise,
    encoding,
    indexing,
    jobs,
    lines,
    matmul,
    norms,
    ordering,
    padding,
    planar,
    pooling,
    recurrent,
    resampling,
    winograd,
)
from dnnlfuse.kernels.native.requantization import unsigned_codes
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.proposal import NativeProposal
from dnnlfuse.selectors import Chain
from dnnlfuse.selectors.support import type_besides_float32

Kernel = Callable[[PlanBuilder, Chain, Microkernel], NativeProposal | None]

_ELEMENTWISE = (*ELTWISE, *BINARY, *PREDICATES, "prelu", "quantize", "where", "cast")
_LOCATED = ("gather_elements", "gather_nd", "scatter_elements", "scatter_nd")

# For each head, in order of preference: the microkernel that is needed, and what lowers a chain to it.
KERNELS: dict[str, Mapping[str, Kernel]] = {
    "conv": {
        "winograd": winograd.winograd,
        "winograd_int8": winograd.winograd_int8,
        "dots": dots.dots,
        "planar": planar.planar,
        "direct": direct.direct,
        "direct_int8": direct_int8.direct_int8,
        "depthwise": depthwise.depthwise,
        "depthwise_int8": depthwise_int8.depthwise_int8,
    },
    "fc": {"direct": direct.direct, "direct_int8": direct_int8.direct_int8},
    "matmul": {"matmul": matmul.matmul},
    "rnn": {"recurrent": recurrent.recurrent},
    "batch_norm": {"depthwise": depthwise.batch_norm, "elementwise": elementwise.elementwise},
    **{op: {op: lines.softmax} for op in ("softmax", "log_softmax")},
    **{op: {"norm": norms.norm} for op in ("layer_norm", "rms_norm")},
    "grouped_norm": {"group_norm": norms.grouped_norm},
    "reduce": {"pooling": lines.reduce},
    "arg_reduce": {"arg_max": lines.arg_reduce},
    "measure_range": {"measure_range": lines.measure_range},
    "top_k": {"top_k": ordering.top_k},
    "select_boxes": {"select_boxes": ordering.select_boxes},
    **{op: {"pooling": pooling.pooling} for op in ("max_pool", "avg_pool", "sum_pool")},
    "resample": {"resample_axis": resampling.resample_axis},
}
# These take other types than float32, and check them themselves.
KERNELS_OF_ANY_TYPE: dict[str, Mapping[str, Kernel]] = {
    **{op: {"encode": encoding.encode, "elementwise": elementwise.elementwise} for op in _ELEMENTWISE},
    **{op: {"located": indexing.located} for op in _LOCATED},
    **{op: {op: indexing.counting} for op in ("arange", "sizes")},
    "attention": {"attention": attention.attention},
    "gather": {"gather": indexing.gather},
    "pad": {"pad": padding.pad},
}


def propose(plan: PlanBuilder, chain: Chain) -> NativeProposal | None:
    head = chain.head
    is_empty = any(value.type.size == 0 for value in (*head.operands, *head.outputs))
    if is_empty or costs.is_faster_in_bf16(plan.target, head):
        return None
    kernels = KERNELS_OF_ANY_TYPE.get(head.op) or (
        None if type_besides_float32(head) else KERNELS.get(head.op)
    )
    for name, lower in (kernels or {}).items():
        if (kernel := plan.target.microkernels.get(name)) and (proposal := lower(plan, chain, kernel)):
            return proposal
    return None


def propose_in_int8(plan: PlanBuilder, chain: Chain) -> NativeProposal | None:
    """Whatever the costs, for an int8 layer that oneDNN would compute in float."""
    if "direct_int8" not in plan.target.microkernels or not jobs.has_rows(chain.head):
        return None
    codes = unsigned_codes(plan, chain.head.operands[0])
    return depthwise_int8.depthwise_int8_from(plan, chain, codes) or direct_int8.direct_int8_from(
        plan, chain, codes
    )
