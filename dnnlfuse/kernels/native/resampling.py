"""Resizing along one axis on our own kernel."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Value
from dnnlfuse.graph.operators.resampling import by_axis
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import divided_up

_OUTPUTS_A_JOB = 8192


def resample_axis(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, x = chain.head, chain.head.operands[0]
    [(axis, indices, weights), *others] = by_axis(node.attrs["axes"], node.inputs[1:])
    axis %= x.rank
    if others or not _are_sound(plan, indices, weights, x.shape[axis]):
        return None
    # With the channels last, as the neighbouring convolutions keep them.
    order = (0, *range(2, x.rank), 1) if x.rank > 2 else tuple(range(x.rank))
    inner = math.prod(x.shape[other] for other in order[order.index(axis) + 1 :])
    fields = {
        "outer": x.type.size // (x.shape[axis] * inner),
        "inputs": x.shape[axis],
        "outputs": indices.shape[0],
        "inner": inner,
        "taps": indices.shape[1],
        "lines_a_job": divided_up(_OUTPUTS_A_JOB, inner),
        "source": Read(x, Layout.plain(x.type, order)),
        "indices": Read.plain(indices),
        "weights": weights and Read.plain(weights),
    }
    return NativeProposal(kernel, fields, Layout.plain(node.output.type, order))


def _are_sound(plan: PlanBuilder, indices: Value, weights: Value | None, inputs: int) -> bool:
    """A saved file may hold any numbers."""
    if indices.dtype != np.int64 or indices.rank != 2 or (weights and weights.dtype != FLOAT32):
        return False
    if not indices.constant:
        return plan.graph.made_by(indices, "tabulate_taps") is not None
    return int(indices.array().min()) >= 0 and int(indices.array().max()) < inputs
