"""Convolutions with very few filters on our own kernel: see dots.c."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph.queries import window_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.direct import is_float_product
from dnnlfuse.kernels.native.images import image_read, window_fields
from dnnlfuse.kernels.native.slots import Slots, float_bias, with_sums
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.plan.weights import without_denormals
from dnnlfuse.selectors import Chain


def dots(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, (x, weight), target, lanes = chain.head, chain.head.operands[:2], plan.target, kernel.tile.channels
    window = window_of(node)
    is_right = is_float_product(node) and node.attrs.get("groups", 1) == 1 and window.dilations[-1] == 1
    if not (is_right and costs.dots_are_faster(plan, chain, lanes)):
        return None
    if not (slots := Slots.in_float(epilogue := with_sums(chain), node, target, adds_first=False)):
        return None
    source, result = image_read(plan, x), plan.concats.layout_for(chain.output)
    geometry = dict(window_fields(source.layout, result, window))
    if window.keeps_pixels:  # All pixels make one line.
        pixels = node.output.type.size // weight.shape[0]
        geometry |= {"batch": 1, "height": 1, "out_height": 1, "width": pixels, "out_width": pixels}
    rows = np.moveaxis(without_denormals(weight.array()), 1, -1).reshape(
        -1, weight.shape[-1] * weight.shape[1]
    )
    reach = (kernel.tile.span - 1) * window.strides[-1] + window.kernel[-1]
    fields = {
        "window": geometry,
        "reach": reach,
        "scratch": Scratch(
            target.threads * geometry["kernel_height"] * reach * x.shape[1] * FLOAT32.itemsize
        ),
        "x": source,
        "weights": Read.numbers(np.pad(rows, [(0, 0), (0, -rows.shape[1] % lanes)])),
        "epilogue": slots.fields(target, float_bias(node), Layout.channels_last(result.type), lanes),
    }
    return NativeProposal(kernel, fields, result, epilogue.names)
