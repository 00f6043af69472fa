"""Float convolutions and fully connected layers on our own matrix product."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Constant, Node, TensorType, Value
from dnnlfuse.graph.queries import is_int8, window_of
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.kernels.native import costs, grouping, jobs
from dnnlfuse.kernels.native.coded import packed_weights
from dnnlfuse.kernels.native.images import image_read, spaced_read
from dnnlfuse.kernels.native.panels import in_panels
from dnnlfuse.kernels.native.slots import Slots, float_bias, with_sums
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.selectors import Chain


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
    x = conv.operands[0]
    return (spaced_read(plan, x) if is_plain_pointwise(conv) else None) or image_read(plan, x)


def direct_from(
    plan: PlanBuilder, chain: Chain, source: Read, gates: Read | None = None
) -> NativeProposal | None:
    node, weight, target = chain.head, chain.head.operands[1], plan.target
    kernel, stated_groups = target.microkernels["direct"], node.attrs.get("groups", 1)
    panel = kernel.tile.panel
    groups = grouping.whole_panel_groups(stated_groups, weight.shape[0], panel)
    if not groups or not (slots := Slots.in_float(epilogue := with_sums(chain), node, target)):
        return None
    result = plan.concats.layout_for(chain.output) if node.op == "conv" else Layout.plain(chain.output.type)
    divided = jobs.Jobs.of(node, panel, target.threads, groups=groups)
    merged = grouping.in_whole_panels(
        grouping.merged(weight, stated_groups, stated_groups // groups), groups, panel
    )
    weights, coding = packed_weights(merged, target) if groups == 1 else (in_panels(merged, target), None)
    fields = {
        "window": jobs.layer_window(node, source.layout, result, groups),
        "jobs": divided._asdict(),
        "groups": groups,
        "scratch": Scratch(target.threads * divided.scratch_rows * kernel.tile.row_bytes),
        "x": source,
        "weights": weights,
        "coding": coding,
        "gates": gates,
        "may_skip_zeros": not coding
        and costs.skipping_zeros_is_faster(plan.graph, node)
        and _is_finite(plan, weight),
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
