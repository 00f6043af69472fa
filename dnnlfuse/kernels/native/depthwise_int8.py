"""int8 depthwise convolution on our own kernel."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Array
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import filters_channels_apart, weight_storage, window_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.depthwise import in_vectors
from dnnlfuse.kernels.native.images import window_fields
from dnnlfuse.kernels.native.requantization import Requantization, unsigned_codes
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.plan.steps import FixedQuantization
from dnnlfuse.selectors import Chain

_STACKED = 4


def depthwise_int8(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    if not costs.depthwise_is_faster(plan, chain.head):
        return None
    return depthwise_int8_from(plan, chain, unsigned_codes(plan, chain.head.operands[0]))


def depthwise_int8_from(
    plan: PlanBuilder, chain: Chain, codes: FixedQuantization | None
) -> NativeProposal | None:
    node, (x, weight), kernel = (
        chain.head,
        chain.head.operands[:2],
        plan.target.microkernels["depthwise_int8"],
    )
    is_right = (
        filters_channels_apart(node) and x.rank == 4 and math.prod(weight.shape[2:]) <= kernel.tile.taps
    )
    if not (is_right and (how := Requantization.of(plan, chain, codes, with_zero_point=True))):
        return None
    lanes, has_vnni = kernel.tile.channels, plan.target.kernels_use_vnni
    taps = weight_storage(node).codes.array()[:, 0]
    source, result = Layout.channels_last(x.type).holding(UINT8), plan.concats.layout_for(chain.output)
    fields = {
        "window": window_fields(source, result, window_of(node)),
        "scratch": Scratch(plan.target.threads * _ring_bytes(window_of(node), kernel)),
        "x": Read(x, source),
        "has_vnni": has_vnni,
        "weights": in_vectors((_stacked(taps) if has_vnni else taps).reshape(len(taps), -1), lanes),
        "requantization": how.fields(plan.target, Layout.channels_last(result.type), kernel.tile.panel),
    }
    return NativeProposal(
        kernel, fields, result, how.names, precision="int8", may_overwrite=how.slots.overwritable
    )


def _stacked(taps: Array) -> Array:
    """Four lines of the kernel in each 32 bits, the last of them in the lowest byte."""
    channels, height, width = taps.shape
    lines = np.pad(taps, [(0, 0), (-height % _STACKED, 0), (0, 0)]).reshape(channels, -1, _STACKED, width)
    return np.ascontiguousarray(lines[:, :, ::-1].swapaxes(2, 3)).view(FLOAT32)


def _ring_bytes(window: Window, kernel: Microkernel) -> int:
    """For one panel of channels, the inputs of a strip's line: see depthwise_int8.c."""
    height, width = window.kernel
    reach = (kernel.tile.span - 1) * window.strides[1] + (width - 1) * window.dilations[1] + 1
    return int(height * reach * kernel.tile.panel * FLOAT32.itemsize)
