"""Float convolutions and fully connected layers on our own matrix product."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Array, Constant, Value
from dnnlfuse.graph.queries import is_int8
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

_MOST_MERGED = 8


def direct(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, target, panel = chain.head, plan.target, kernel.tile.panel
    is_right = jobs.has_rows(node) and not is_int8(node) and has_constant_parameters(node)
    if not (is_right and costs.direct_is_faster(plan, chain)):
        return None
    (x, weight), stated_groups, epilogue = node.operands[:2], node.attrs.get("groups", 1), with_sums(chain)
    groups = _whole_panel_groups(stated_groups, weight.shape[0], panel)
    if not groups or not (slots := Slots.in_float(epilogue, node, target)):
        return None
    if node.op == "conv":
        source, result = image_read(plan, x), plan.concats.layout_for(chain.output)
    else:
        source, result = Read.plain(x), Layout.plain(chain.output.type)
    divided = jobs.Jobs.of(node, panel, target.threads, groups=groups)
    fields = {
        "window": jobs.layer_window(node, source.layout, result, groups),
        "jobs": divided._asdict(),
        "groups": groups,
        "scratch": Scratch(target.threads * divided.scratch_rows * kernel.tile.row_bytes),
        "x": source,
        "weights": in_panels(_merged(weight, stated_groups, stated_groups // groups), target),
        "epilogue": slots.fields(target, float_bias(node), jobs.dense_layout(node, result), panel),
    }
    return NativeProposal(kernel, fields, result, epilogue.names, may_overwrite=slots.overwritable)


def _whole_panel_groups(groups: int, filters: int, panel: int) -> int | None:
    """How many are left once neighbours merge until each fills whole panels. None if that wastes too much."""
    if groups == 1:
        return 1
    merging = panel // math.gcd(filters // groups, panel)
    return groups // merging if groups % merging == 0 and merging <= _MOST_MERGED else None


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
