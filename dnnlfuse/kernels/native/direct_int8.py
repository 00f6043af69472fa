"""int8 convolutions and fully connected layers on our own matrix product."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Array, Builder, Constant, Node, TensorType, Value
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import filters_channels_apart, is_int8, weight_storage, window_of
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.codes import reads_planes
from dnnlfuse.kernels.native import costs, grouping, jobs
from dnnlfuse.kernels.native.requantization import Requantization, unsigned_codes
from dnnlfuse.native.library import Microkernel
from dnnlfuse.onednn.memory import aligned_bytes
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.plan.steps import FixedQuantization, Quantization
from dnnlfuse.selectors import Chain
from dnnlfuse.selectors.saturation import extent_of
from dnnlfuse.target import Target

_CACHE_LINE = 64


def direct_int8(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, x = chain.head, chain.head.operands[0]
    if not (
        is_int8(node)
        and jobs.has_rows(node)
        and costs.direct_int8_is_faster(plan, node, kernel.tile.channels)
    ):
        return None
    if measured := _measured(plan, x):  # The kernel applies what the call finds.
        return direct_int8_from(plan, chain, FixedQuantization(1, 0), lies_in_planes(plan, node), measured)
    return direct_int8_from(plan, chain, unsigned_codes(plan, x), lies_in_planes(plan, node))


def lies_in_planes(plan: PlanBuilder, layer: Node) -> bool:
    held = plan.layout_of(layer.operands[0])
    return reads_planes(layer) and held.matches(Layout.plain(held.type))


def direct_int8_from(
    plan: PlanBuilder,
    chain: Chain,
    meaning: FixedQuantization | None,
    in_planes: bool = False,
    measured: Quantization | None = None,
) -> NativeProposal | None:
    node, target, kernel = chain.head, plan.target, plan.target.microkernels["direct_int8"]
    x, tile, stated_groups = node.operands[0], kernel.tile, node.attrs.get("groups", 1)
    groups = grouping.whole_panel_groups(stated_groups, node.operands[1].shape[0], tile.panel)
    if not (groups and _is_right(node, target) and (how := Requantization.of(plan, chain, meaning))):
        return None
    codes = grouping.merged(Value.holding(weight_storage(node).codes), stated_groups, stated_groups // groups)
    source = Layout.plain(x.type).holding(UINT8)
    source = source if in_planes else jobs.dense_layout(node, source)
    result = plan.concats.layout_for(chain.output) if node.op == "conv" else Layout.plain(chain.output.type)
    # An odd number of lines, so that rows fall into different sets of the cache.
    row_bytes = (math.prod(codes.shape[1:]) // _CACHE_LINE + 2 | 1) * _CACHE_LINE
    most_rows = min(max(target.cache_bytes // row_bytes, tile.rows), jobs.MOST_JOB_ROWS)
    divided = jobs.Jobs.of(node, tile.panel, target.threads, most_rows, groups)
    if in_planes:
        codes, row_bytes = _by_columns(codes, tile.channels), _span_bytes(window_of(node), kernel)
    elif codes.shape[1] % tile.channels == 0 and (node.op == "fc" or window_of(node).keeps_pixels):
        row_bytes = 0
    scratch = target.threads * row_bytes * (1 if in_planes else divided.scratch_rows)
    weights = _in_runs(codes, groups, target)
    fields = {
        "window": jobs.layer_window(node, source, result, groups),
        "jobs": divided._asdict(),
        "groups": groups,
        "has_vnni": target.kernels_use_vnni,
        "row_bytes": row_bytes,
        "group_bytes": weights.value.type.nbytes // groups,
        "in_planes": in_planes,
        "scratch": Scratch(scratch) if row_bytes else None,
        "x": Read(x, source),
        "weights": weights,
        "measured_scale": measured and Read.plain(measured.scale),
        "measured_zero_point": measured and Read.plain(measured.zero_point),
        "requantization": how.fields(target, jobs.dense_layout(node, result), tile.panel),
    }
    return NativeProposal(
        kernel, fields, result, how.names, precision="int8", may_overwrite=how.slots.overwritable
    )


def _measured(plan: PlanBuilder, x: Value) -> Quantization | None:
    """What the input's codes mean, if the call measures their range. Then the zero point is one of them."""
    codes = plan.tensor(x).quantization if plan.layout_of(x).dtype == UINT8 else None
    measure = codes and plan.graph.made_by(codes.scale, "measure_range")
    is_own = (
        measure and codes and codes.zero_point is measure.outputs[1] and measure.attrs["dtype"] == "uint8"
    )
    return codes if is_own else None


def _is_right(layer: Node, target: Target) -> bool:
    """Without VNNI it adds pairs of products in 16 bits. On such a CPU, the selector has made them fit."""
    if not is_int8(layer) or layer.op == "deconv" or filters_channels_apart(layer):
        return False
    is_unchecked = target.platform.has_vnni and not target.kernels_use_vnni
    return not (is_unchecked and extent_of(weight_storage(layer).codes).saturates)


def _by_columns(codes: Value, step: int) -> Value:
    """For an image in planes: a tap's channels fill one step, and the taps go column by column."""
    build = Builder()
    filled = build("pad", codes, pads=((0, 0), (0, step - codes.shape[1]), (0, 0), (0, 0)))
    return build("transpose", filled, axes=(0, 1, 3, 2))


def _span_bytes(window: Window, kernel: Microkernel) -> int:
    (height, width), tile = window.kernel, kernel.tile
    columns = (tile.span - 1) * window.strides[1] + width
    return int(math.ceil(columns * height * tile.channels / _CACHE_LINE) * _CACHE_LINE)


def _in_runs(codes: Value, groups: int, target: Target) -> Read:
    """As runs.h describes them, for each group. The size is a bound, and the rest is never touched."""
    assert codes.constant
    packer, has_vnni = target.microkernels["pack_runs"], target.kernels_use_vnni
    filters, panel, step = codes.shape[0] // groups, packer.tile.panel, packer.tile.channels
    depth, step_bytes = math.prod(codes.shape[1:]), panel * step
    panels, steps = math.ceil(filters / panel), math.ceil(depth / step)
    type = TensorType(
        (groups, panels * step_bytes * ((1 if has_vnni else 2) * steps + steps // step_bytes + 3)), UINT8
    )

    def pack(array: Array) -> Array:
        packed = aligned_bytes(type.nbytes).reshape(type.shape)
        for rows, place in zip(
            np.moveaxis(array, 1, -1).reshape(groups, filters, depth), packed, strict=True
        ):
            whole = np.ascontiguousarray(np.pad(rows, [(0, -filters % panel), (0, -depth % step)]))
            by_step = whole.view(f"i{step}").reshape(panels, panel, steps).swapaxes(1, 2).copy()
            packer.run(filters=filters, steps=steps, has_vnni=has_vnni, codes=by_step, packed=place)
        return packed

    return Read.plain(Value.holding(Constant.derived(type, ("runs", has_vnni), pack, codes.constant)))
