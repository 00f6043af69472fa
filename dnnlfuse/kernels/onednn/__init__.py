"""Chains on oneDNN's primitives. Each kernel yields its proposals in order of preference."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from dnnlfuse.graph import Node
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.kernels.onednn import (
    concat,
    convolution,
    elementwise,
    fully_connected,
    matmul,
    normalization,
    pooling,
    quantize,
    recurrent,
    reduction,
    resampling,
)
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.proposal import Proposal
from dnnlfuse.selectors import Chain

KERNELS: dict[str, Callable[[PlanBuilder, Chain], Iterator[Proposal]]] = {
    "conv": convolution.convolution,
    "deconv": convolution.convolution,
    "fc": fully_connected.fully_connected,
    "matmul": matmul.matmul,
    "rnn": recurrent.recurrent,
    "resample": resampling.resample,
    "reduce": reduction.reduce,
    "max_pool": pooling.pooling,
    "avg_pool": pooling.pooling,
    "batch_norm": normalization.batch_norm,
    "layer_norm": normalization.layer_norm,
    "lrn": normalization.lrn,
    "softmax": normalization.softmax,
    "log_softmax": normalization.softmax,
    "concat": concat.concat,
    "quantize": quantize.quantize,
    "prelu": elementwise.prelu,
    **dict.fromkeys(ELTWISE, elementwise.eltwise),
    **dict.fromkeys(BINARY, elementwise.binary),
}


def may_run(node: Node) -> bool:
    """At some size."""
    return node.attrs["function"] in reduction.FUNCTIONS if node.op == "reduce" else node.op in KERNELS


def propose(plan: PlanBuilder, chain: Chain) -> Proposal | None:
    """The first that oneDNN implements without a `ref` kernel."""
    proposals = KERNELS[chain.head.op](plan, chain) if chain.head.op in KERNELS else ()
    return next(
        (each for each in proposals if each.implementation and not each.implementation.is_reference), None
    )
