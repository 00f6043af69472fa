"""int8 depthwise convolution on our own kernel."""

from __future__ import annotations

import math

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
    lanes = kernel.tile.channels
    source, result = Layout.channels_last(x.type).holding(UINT8), plan.concats.layout_for(chain.output)
    fields = {
        "window": window_fields(source, result, window_of(node)),
        "scratch": Scratch(plan.target.threads * _ring_bytes(window_of(node), kernel)),
        "x": Read(x, source),
        "weights": in_vectors(weight_storage(node).codes.array().reshape(weight.shape[0], -1), lanes),
        "requantization": how.fields(plan.target, Layout.channels_last(result.type), kernel.tile.panel),
    }
    return NativeProposal(
        kernel, fields, result, how.names, precision="int8", may_overwrite=how.slots.overwritable
    )


def _ring_bytes(window: Window, kernel: Microkernel) -> int:
    """For one panel of channels, the inputs of a strip's line: see depthwise_int8.c."""
    height, width = window.kernel
    reach = (kernel.tile.span - 1) * window.strides[1] + (width - 1) * window.dilations[1] + 1
    return int(height * reach * kernel.tile.panel * FLOAT32.itemsize)
