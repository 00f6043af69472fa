"""Pooling on our own kernel, of floats or of codes."""

from __future__ import annotations

from dnnlfuse.graph import TensorType
from dnnlfuse.graph.queries import window_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.epilogue import Epilogue
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.images import image_read, window_fields
from dnnlfuse.kernels.native.strided import storage_fields
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.plan.steps import precision_of
from dnnlfuse.selectors import Chain


def pooling(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, x = chain.head, chain.head.operands[0]
    if not costs.serves_any_size(plan.target) or x.rank > 4:
        return None
    window, epilogue, codes = window_of(node), Epilogue.of(chain), plan.fixed_quantization(x)
    source = Read(x, Layout.channels_last(plan.layout_of(x).type)) if codes else image_read(plan, x)
    # The largest code is the code of the largest value, if the window has one.
    keeps_codes = codes and node.op == "max_pool" and not chain.links and _always_meets_data(window)
    result = Layout.channels_last(chain.output.type).holding(
        source.layout.dtype if keeps_codes else epilogue.dtype
    )
    fields = {
        **_fields(source, source.layout, result, window, bool(node.attrs.get("count_pads"))),
        "takes_largest": node.op == "max_pool",
        "divides": node.op == "avg_pool",
        "source": storage_fields(source.layout.dtype, None if keeps_codes else codes),
        "gain": epilogue.gain,
        "offset": epilogue.offset,
    }
    kept = plan.tensor(x).quantization if keeps_codes else None
    precision = precision_of(source.layout.dtype)
    return NativeProposal(kernel, fields, result, epilogue.names, precision=precision, quantization=kept)


def over_middle_axis(source: Read, outer: int, along: int, inner: int, divides: bool) -> Fields:
    """The sum or the mean, as that of a signal of `inner` channels."""
    signal, point = (Layout.channels_last(TensorType((outer, inner, size))) for size in (along, 1))
    return {**_fields(source, signal, point, Window.over((along,), None), False), "divides": divides}


def _fields(source: Read, image: Layout, result: Layout, window: Window, counts_pads: bool) -> Fields:
    top, left, bottom, right = (
        pad * counts_pads for pads in (window.before, window.after) for pad in (0, *pads)[-2:]
    )
    return {
        "window": window_fields(image, result, window),
        "takes_largest": False,
        "counted_top": top,
        "counted_left": left,
        "counted_bottom": bottom,
        "counted_right": right,
        "x": source,
        "source": storage_fields(FLOAT32),
        "target": storage_fields(result.dtype),
        "gain": 1,
        "offset": 0,
    }


def _always_meets_data(window: Window) -> bool:
    return max(window.dilations) == 1 and not window.can_miss_data
