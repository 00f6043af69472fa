"""Pooling on our own kernel, of floats or of codes."""

from __future__ import annotations

import math
from dataclasses import replace

from dnnlfuse.graph import Shape, TensorType
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import window_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.epilogue import Epilogue
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.encoding import Encoding
from dnnlfuse.kernels.native.images import image_read, window_fields
from dnnlfuse.kernels.native.programs import storage_fields
from dnnlfuse.kernels.reductions import Extents
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import BFLOAT16, Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.plan.steps import Quantization, precision_of
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import alike, divided_up, larger, smaller, varies

_ROWS_A_PART = 256


def pooling(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, x = chain.head, chain.head.operands[0]
    if x.rank > 4 or plan.layout_of(x).dtype == BFLOAT16 or not costs.pass_is_faster(plan, [x]):
        return None
    if plan.fixed_quantization(x):
        return pooling_from(
            plan, chain, Read(x, Layout.channels_last(plan.layout_of(x).type)), plan.tensor(x).quantization
        )
    source, window = image_read(plan, x), window_of(node)
    if (
        node.op == "max_pool"
        or chain.links
        or not _covers_all(window, x.shape[2:], node.attrs.get("count_pads"))
    ):
        return pooling_from(plan, chain, source)
    extents = x.shape[0], math.prod(x.shape[2:]), x.shape[1]
    return column_sums(
        plan,
        source,
        extents,
        source.layout.pitch,
        Layout.channels_last(node.output.type),
        node.op == "avg_pool",
    )


def _covers_all(window: Window, sides: Shape, counts_pads: object) -> bool:
    is_one = all(alike(size, 1) for size in window.output) and max(window.dilations) == 1
    return (
        is_one
        and not (window.is_padded or (counts_pads and any(window.overhang)))
        and all(
            alike(size, side) or (not varies((size, side)) and size >= side)
            for size, side in zip(window.kernel, sides, strict=True)
        )
    )


def column_sums(
    plan: PlanBuilder, source: Read, extents: Extents, pitch: int, result: Layout, divides: bool
) -> NativeProposal:
    matrices, rows, columns = extents
    parts = larger(divided_up(rows, _ROWS_A_PART), smaller(plan.target.threads, rows))
    fields = {
        "matrices": matrices,
        "rows": rows,
        "columns": columns,
        "pitch": pitch,
        "parts": parts,
        "divides": divides,
        "scratch": Scratch(matrices * parts * columns * FLOAT32.itemsize),
        "x": source,
    }
    return NativeProposal(plan.target.microkernels["column_sums"], fields, result)


def pooling_from(
    plan: PlanBuilder, chain: Chain, source: Read, quantization: Quantization | None = None
) -> NativeProposal:
    node, kernel, codes = (
        chain.head,
        plan.target.microkernels["pooling"],
        quantization.fixed if quantization else None,
    )
    window, epilogue = window_of(node), Epilogue.of(chain)
    # The largest code is the code of the largest value, if the window has one.
    same = not chain.links or (chain.output.dtype, Quantization.of(chain.links[0]).fixed) == (
        source.layout.dtype,
        codes,
    )
    keeps_codes = codes and node.op == "max_pool" and same and _always_meets_data(window)
    result = plan.concats.layout_for(chain.output)
    if keeps_codes:
        result = Layout.channels_last(result.type).holding(source.layout.dtype)
    fields = {
        **_fields(source, source.layout, result, window, bool(node.attrs.get("count_pads"))),
        "takes_largest": node.op == "max_pool",
        "divides": node.op == "avg_pool",
        "source": storage_fields(source.layout.dtype, None if keeps_codes else codes),
        "keeps_codes": bool(keeps_codes) and result.dtype == UINT8,
        "gain": 1 if keeps_codes else epilogue.gain,
        "offset": 0 if keeps_codes else epilogue.offset,
    }
    kept = quantization if keeps_codes and not chain.links else None
    precision = precision_of(source.layout.dtype)
    return NativeProposal(kernel, fields, result, epilogue.names, precision=precision, quantization=kept)


def encoded_means(plan: PlanBuilder, pool: Chain, encoding: Encoding) -> NativeProposal | None:
    """An average pooling of codes, which writes codes with a gain for each channel."""
    x, output = pool.head.operands[0], encoding.nodes[-1].output
    if not plan.fixed_quantization(x):
        return None
    source, result = Read(x, Layout.channels_last(plan.layout_of(x).type)), Layout.channels_last(output.type)
    means = pooling_from(plan, pool, source, plan.tensor(x).quantization)
    fields = {
        **means.fields,
        "window": window_fields(source.layout, result, window_of(pool.head)),
        "target": storage_fields(UINT8),
        **encoding.factors(plan.target),
    }
    return replace(means, fields=fields, result=result, post_ops=("quantize",))


def over_middle_axis(source: Read, outer: int, along: int, inner: int, function: str) -> Fields:
    """The sum, the mean or the max, as that of a signal of `inner` channels."""
    signal, point = (Layout.channels_last(TensorType((outer, inner, size))) for size in (along, 1))
    fields = _fields(source, signal, point, Window.over((along,), None), False)
    return {**fields, "divides": function == "mean", "takes_largest": function == "max"}


def _fields(source: Read, image: Layout, result: Layout, window: Window, counts_pads: bool) -> Fields:
    top, left, bottom, right = (
        pad * counts_pads for pads in (window.before, window.after) for pad in (0, *pads)[-2:]
    )
    return {
        "window": window_fields(image, result, window),
        "takes_largest": False,
        "keeps_codes": False,
        "counted_top": top,
        "counted_left": left,
        "counted_bottom": bottom,
        "counted_right": right,
        "x": source,
        "source": storage_fields(FLOAT32),
        "target": storage_fields(result.dtype),
        "gain": 1,
        "offset": 0,
        "gains": None,
        "offsets": None,
    }


def _always_meets_data(window: Window) -> bool:
    return max(window.dilations) == 1 and not window.can_miss_data
