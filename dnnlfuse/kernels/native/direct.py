"""Float convolutions and fully connected layers on our own matrix product."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from dnnlfuse.graph import Array, Builder, Constant, Node, TensorType, Value
from dnnlfuse.graph.queries import is_int8, window_of
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.kernels.native import costs, jobs
from dnnlfuse.kernels.native.images import image_read
from dnnlfuse.kernels.native.panels import in_panels
from dnnlfuse.kernels.native.slots import Slots, float_bias, with_sums
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import example

_MOST_MERGED = 8


def direct(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node = chain.head
    if not (is_float_product(node) and costs.direct_is_faster(plan, chain)):
        return None
    return direct_from(
        plan, chain, _image_read(plan, node) if node.op == "conv" else Read.plain(node.operands[0])
    )


def is_float_product(layer: Node) -> bool:
    return jobs.has_rows(layer) and not is_int8(layer) and has_constant_parameters(layer)


def is_plain_pointwise(conv: Node) -> bool:
    return window_of(conv).keeps_pixels and conv.attrs.get("groups", 1) == 1


def _image_read(plan: PlanBuilder, conv: Node) -> Read:
    """A pointwise layer also reads every n-th channel where it lies, as a shuffle leaves them."""
    x, current = conv.operands[0], plan.layout_of(conv.operands[0])
    spaced = Layout.channels_last(x.type).with_pitch(current.pitch)
    spaced = replace(spaced, strides=(spaced.strides[0], current.strides[1], *spaced.strides[2:]))
    is_spaced = 1 < example(current.strides[1]) < example(current.pitch) and current.matches(spaced)
    return Read(x, spaced) if is_spaced and is_plain_pointwise(conv) else image_read(plan, x)


def direct_from(
    plan: PlanBuilder, chain: Chain, source: Read, gates: Read | None = None
) -> NativeProposal | None:
    node, weight, target = chain.head, chain.head.operands[1], plan.target
    kernel, stated_groups = target.microkernels["direct"], node.attrs.get("groups", 1)
    panel = kernel.tile.panel
    groups = _whole_panel_groups(stated_groups, weight.shape[0], panel)
    if not groups or not (slots := Slots.in_float(epilogue := with_sums(chain), node, target)):
        return None
    result = plan.concats.layout_for(chain.output) if node.op == "conv" else Layout.plain(chain.output.type)
    divided = jobs.Jobs.of(node, panel, target.threads, groups=groups)
    merged = _merged(weight, stated_groups, stated_groups // groups)
    fields = {
        "window": jobs.layer_window(node, source.layout, result, groups),
        "jobs": divided._asdict(),
        "groups": groups,
        "scratch": Scratch(target.threads * divided.scratch_rows * kernel.tile.row_bytes),
        "x": source,
        "weights": in_panels(_in_whole_panels(merged, groups, panel), target),
        "gates": gates,
        "may_skip_zeros": costs.skipping_zeros_is_faster(plan.graph, node) and _is_finite(plan, weight),
        "channel_step": source.layout.strides[1] if node.op == "conv" and source.value.shape[1] > 1 else 1,
        "epilogue": slots.fields(target, float_bias(node), jobs.dense_layout(node, result), panel),
    }
    return NativeProposal(kernel, fields, result, epilogue.names, may_overwrite=slots.overwritable)


def _is_finite(plan: PlanBuilder, weight: Value) -> bool:
    """Zero times an infinite weight is NaN, which must not be skipped."""
    constant = weight.constant
    assert constant

    def look() -> bool:
        flag = TensorType((), np.dtype(bool))
        return bool(
            Constant.derived(flag, "is finite", lambda array: np.isfinite(array.sum()), constant).array()
        )

    return plan.first_choice(("is finite", constant.key), look)


def _whole_panel_groups(groups: int, filters: int, panel: int) -> int | None:
    """How many are left once small ones merge until each fills whole panels. None if that wastes too much."""
    if groups == 1 or filters // groups >= panel:
        return groups
    merging = panel // math.gcd(filters // groups, panel)
    if groups % merging == 0 and merging <= _MOST_MERGED:
        return groups // merging
    return groups if filters // groups * _MOST_MERGED >= panel else None


def _in_whole_panels(weight: Value, groups: int, panel: int) -> Value:
    """With filters of zeros after those of each group."""
    filters, *rest = weight.shape
    if groups == 1 or not (lacking := -(filters // groups) % panel):
        return weight
    build = Builder()
    padded = build(
        "pad",
        build("reshape", weight, shape=(groups, filters // groups, -1)),
        pads=((0, 0), (0, lacking), (0, 0)),
    )
    return build("reshape", padded, shape=(-1, *rest))


def _merged(weight: Value, groups: int, merging: int) -> Value:
    """Each filter has zeros for the channels of the groups that merge with its own."""
    if merging == 1:
        return weight
    assert weight.constant
    filters, channels, *kernel = weight.shape
    type = weight.type.with_shape((filters, merging * channels, *kernel))

    def spread(array: Array) -> Array:
        wide = np.zeros((filters, merging, channels, *kernel), array.dtype)
        wide[np.arange(filters), np.arange(filters) // (filters // groups) % merging] = array
        return wide.reshape(type.shape)

    return Value.holding(Constant.derived(type, ("merged groups", groups), spread, weight.constant))
