"""A first layer on our own kernel, which reads the image as it is fed."""

from __future__ import annotations

from dnnlfuse.graph.queries import is_int8, window_of
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.images import window_fields
from dnnlfuse.kernels.native.panels import in_panels
from dnnlfuse.kernels.native.slots import Slots, float_bias, with_sums
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import divided_up, smaller


def planar(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, (x, weight), target, tile = chain.head, chain.head.operands[:2], plan.target, kernel.tile
    is_right = x.rank == 4 and node.attrs.get("groups", 1) == 1 and has_constant_parameters(node)
    if is_int8(node) or not (is_right and costs.planar_is_faster(plan, chain)):
        return None
    if not (slots := Slots.in_float(epilogue := with_sums(chain), node, target, adds_first=False)):
        return None
    window, result = window_of(node), plan.concats.layout_for(chain.output)
    pixels = smaller(divided_up(window.output[1], tile.rows) * tile.rows, tile.span)
    reach = (pixels - 1) * window.strides[1] + (window.kernel[1] - 1) * window.dilations[1] + 1
    fields = {
        "window": window_fields(Layout.plain(x.type), result, window),
        "reach": reach,
        "scratch": Scratch(target.threads * window.kernel[0] * x.shape[1] * reach * FLOAT32.itemsize),
        "x": Read.plain(x),
        "weights": in_panels(weight, target),
        "epilogue": slots.fields(target, float_bias(node), Layout.channels_last(result.type), tile.panel),
    }
    return NativeProposal(kernel, fields, result, epilogue.names)
