"""Images as our C kernels take them: channels last, with any gap between one pixel and the next."""

from __future__ import annotations

from dnnlfuse.graph import Value
from dnnlfuse.graph.window import Window
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Read


def image_read(plan: PlanBuilder, x: Value) -> Read:
    """Where it lies, if that will do."""
    current, dense = plan.layout_of(x), Layout.channels_last(x.type)
    return Read(x, current if current.matches(dense.with_pitch(max(current.pitch, x.shape[1]))) else dense)


def window_fields(source: Layout, result: Layout, window: Window, groups: int = 1) -> Fields:
    """`Window` in window.h, for one group."""
    return {
        "batch": source.shape[0],
        "channels": source.shape[1] // groups,
        "height": source.shape[2],
        "width": source.shape[3],
        "pitch": source.pitch,
        "filters": result.shape[1] // groups,
        "out_height": result.shape[2],
        "out_width": result.shape[3],
        "out_pitch": result.pitch,
        "kernel_height": window.kernel[0],
        "kernel_width": window.kernel[1],
        "stride_y": window.strides[0],
        "stride_x": window.strides[1],
        "dilation_y": window.dilations[0],
        "dilation_x": window.dilations[1],
        "top": window.before[0],
        "left": window.before[1],
    }
