"""Images as our C kernels take them: channels last, with any gap between one pixel and the next."""

from __future__ import annotations

from dataclasses import replace

from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.window import Window
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Read
from dnnlfuse.sizes import example


def image_read(plan: PlanBuilder, x: Value) -> Read:
    """Where it lies, if that will do."""
    current, dense = plan.layout_of(x), Layout.channels_last(x.type)
    spaced = dense.with_pitch(max(current.pitch, x.shape[1], key=example))
    return Read(x, spaced if current.matches(spaced) else dense)


def spaced_read(plan: PlanBuilder, x: Value) -> Read | None:
    """Where it lies, if that is in every n-th channel of an image, as a shuffle leaves it."""
    current = plan.layout_of(x)
    spaced = Layout.channels_last(x.type).with_pitch(current.pitch)
    spaced = replace(spaced, strides=(spaced.strides[0], current.strides[1], *spaced.strides[2:]))
    is_spaced = 1 < example(current.strides[1]) < example(current.pitch) and current.matches(spaced)
    return Read(x, spaced) if is_spaced else None


def window_fields(source: Layout, result: Layout, window: Window, groups: int = 1) -> Fields:
    """`Window` in window.h, for one group. A signal is an image of one line."""

    def both(vertical: str, horizontal: str, sizes: Shape, neutral: int = 1) -> Fields:
        return dict(zip((vertical, horizontal), (neutral, *sizes)[-2:], strict=True))

    return {
        "batch": source.shape[0],
        "channels": source.shape[1] // groups,
        "pitch": source.pitch,
        "filters": result.shape[1] // groups,
        "out_pitch": result.pitch,
        **both("height", "width", source.shape[2:]),
        **both("out_height", "out_width", result.shape[2:]),
        **both("kernel_height", "kernel_width", window.kernel),
        **both("stride_y", "stride_x", window.strides),
        **both("dilation_y", "dilation_x", window.dilations),
        **both("top", "left", window.before, neutral=0),
    }
