"""Resizing along one axis, where pixel centres are not aligned as oneDNN's primitive has them."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.native.library import Microkernel
from dnnlfuse.passes.resampling import centred_mode, constant_taps
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.selectors import Chain

_OUTPUTS_A_JOB = 8192


def resample_axis(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, x = chain.head, chain.head.operands[0]
    taps = constant_taps(node)
    if len(taps) != 1 or centred_mode(node):
        return None
    [(axis, (indices, weights))] = taps.items()
    if indices.min() < 0 or indices.max() >= x.shape[axis]:  # A saved file may hold any numbers.
        return None
    if weights is None:
        indices, weights = indices[:, :1], np.ones((len(indices), 1))
    # With the channels last, as the neighbouring convolutions keep them.
    order = (0, *range(2, x.rank), 1) if x.rank > 2 else tuple(range(x.rank))
    inner = math.prod(x.shape[other] for other in order[order.index(axis) + 1 :])
    fields = {
        "outer": x.type.size // (x.shape[axis] * inner),
        "inputs": x.shape[axis],
        "outputs": len(indices),
        "inner": inner,
        "taps": indices.shape[1],
        "lines_a_job": math.ceil(_OUTPUTS_A_JOB / inner),
        "source": Read(x, Layout.plain(x.type, order)),
        "indices": Read.numbers(indices, np.int64),
        "weights": Read.numbers(weights),
    }
    return NativeProposal(kernel, fields, Layout.plain(node.output.type, order))
