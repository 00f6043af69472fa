"""int8 convolutions and fully connected layers on our own matrix product."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Array, Constant, Node, TensorType, Value
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import is_int8, weight_storage, window_of
from dnnlfuse.kernels.native import costs, jobs
from dnnlfuse.kernels.native.requantization import Requantization
from dnnlfuse.native.library import Microkernel
from dnnlfuse.onednn.memory import aligned_bytes
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.plan.steps import Quantization
from dnnlfuse.selectors import Chain
from dnnlfuse.selectors.saturation import extent_of
from dnnlfuse.target import Target

_CACHE_LINE = 64


def direct_int8(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, target, tile = chain.head, plan.target, kernel.tile
    if not (_is_right(node, target) and costs.direct_int8_is_faster(plan, node, tile.channels)):
        return None
    measured = _measured(plan, node.operands[0])
    if not (how := Requantization.of(plan, chain, measures=bool(measured))):
        return None
    x, codes = node.operands[0], weight_storage(node).codes
    source = jobs.dense_layout(node, plan.layout_of(x))
    result = jobs.dense_layout(node, Layout.plain(chain.output.type))
    # An odd number of lines, so that rows fall into different sets of the cache.
    row_bytes = (math.prod(codes.type.shape[1:]) // _CACHE_LINE + 2 | 1) * _CACHE_LINE
    most_rows = min(max(target.cache_bytes // row_bytes, tile.rows), jobs.MOST_JOB_ROWS)
    divided = jobs.Jobs.of(node, tile.panel, target.threads, most_rows)
    row_bytes *= not _reads_rows_in_place(node, tile.channels)
    fields = {
        "window": jobs.layer_window(node, source, result),
        "jobs": divided._asdict(),
        "row_bytes": row_bytes,
        "scratch": Scratch(target.threads * divided.scratch_rows * row_bytes) if row_bytes else None,
        "x": Read(x, source),
        "weights": _in_runs(codes, target.microkernels["pack_runs"]),
        "measured_scale": measured and Read.plain(measured.scale),
        "measured_zero_point": measured and Read.plain(measured.zero_point),
        "requantization": how.fields(target, result, tile.panel),
    }
    return NativeProposal(
        kernel, fields, result, how.epilogue.names, precision="int8", may_overwrite=how.slots.overwritable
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
    """It adds pairs of products in 16 bits. Only without VNNI has the selector made sure that those fit."""
    if not (is_int8(layer) and jobs.has_rows(layer)) or layer.attrs.get("groups", 1) > 1:
        return False
    return not (target.platform.has_vnni and extent_of(weight_storage(layer).codes).saturates)


def _reads_rows_in_place(layer: Node, step: int) -> bool:
    if layer.operands[1].shape[1] % step:
        return False
    return layer.op == "fc" or window_of(layer).keeps_pixels


def _in_runs(codes: Constant, packer: Microkernel) -> Read:
    """As runs.h describes them. The size is a bound, and what is left over is never touched."""
    (filters, *rest), panel, step = codes.type.shape, packer.tile.panel, packer.tile.channels
    depth, step_bytes = math.prod(rest), panel * step
    panels, steps = math.ceil(filters / panel), math.ceil(depth / step)
    type = TensorType((panels * step_bytes * (2 * steps + steps // step_bytes + 3),), UINT8)

    def pack(array: Array) -> Array:
        rows = np.moveaxis(array, 1, -1).reshape(filters, depth)
        whole = np.ascontiguousarray(np.pad(rows, [(0, -filters % panel), (0, -depth % step)]))
        by_step = whole.view(f"i{step}").reshape(panels, panel, steps).swapaxes(1, 2).copy()
        packed = aligned_bytes(type.nbytes)
        packer.run(filters=filters, steps=steps, codes=by_step, packed=packed)
        return packed

    return Read.plain(Value.holding(Constant.derived(type, "runs", pack, codes)))
