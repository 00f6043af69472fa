"""Depthwise convolution on our own kernels, and a batch norm as the 1 x 1 case of it."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Array, Node
from dnnlfuse.graph.affine import as_affine
from dnnlfuse.graph.queries import filters_channels_apart, is_int8, window_of
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.images import image_read, window_fields
from dnnlfuse.kernels.native.slots import Slots, float_bias, with_sums
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.plan.weights import without_denormals
from dnnlfuse.selectors import Chain


def depthwise(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    if not (is_float_depthwise(chain.head) and costs.depthwise_is_faster(plan, chain.head)):
        return None
    return depthwise_from(plan, chain, image_read(plan, chain.head.operands[0]))


def is_float_depthwise(node: Node) -> bool:
    """A channel may have several filters."""
    return (
        filters_channels_apart(node)
        and has_constant_parameters(node)
        and not is_int8(node)
        and node.output.rank <= 4
    )


def depthwise_from(plan: PlanBuilder, chain: Chain, source: Read) -> NativeProposal | None:
    node = chain.head
    return _in_float(plan, chain, source, window_of(node), node.operands[1].array(), float_bias(node))


def batch_norm(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, x = chain.head, chain.head.operands[0]
    if x.rank != 4 or not costs.batch_norm_is_faster(plan.target, (source := image_read(plan, x)).layout):
        return None
    if not (affine := as_affine(node, x, axis=1)) or not affine.fits_float32:
        return None
    window = Window.over(x.shape[2:], (1, 1))
    return _in_float(plan, chain, source, window, np.asarray(affine.scale), np.asarray(affine.shift))


def _in_float(
    plan: PlanBuilder, chain: Chain, source: Read, window: Window, weights: Array, bias: Array
) -> NativeProposal | None:
    kernel, epilogue = plan.target.microkernels["depthwise"], with_sums(chain)
    if not (slots := Slots.in_float(epilogue, chain.head, plan.target, adds_first=False)):
        return None
    result, lanes = plan.concats.layout_for(chain.output), kernel.tile.channels
    fields = {
        "window": window_fields(source.layout, result, window),
        "x": source,
        "weights": in_vectors(without_denormals(weights).reshape(len(bias), -1), lanes),
        "epilogue": slots.fields(plan.target, bias, Layout.channels_last(result.type), lanes),
    }
    return NativeProposal(kernel, fields, result, epilogue.names)


def in_vectors(weights: Array, lanes: int) -> Read:
    """(vectors of channels, taps, lanes), from (channels, taps)."""
    whole = np.pad(weights, [(0, -len(weights) % lanes), (0, 0)])
    return Read.numbers(whole.reshape(len(whole) // lanes, lanes, -1).swapaxes(1, 2))
