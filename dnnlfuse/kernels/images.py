"""Images as our C kernels take them: channels last, with any gap between one pixel and the next."""

from __future__ import annotations

from dnnlfuse.graph import Value
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.proposal import Read
from dnnlfuse.kernels.workspace import Workspace


def image_read(space: Workspace, x: Value) -> Read:
    """Where it lies, if that will do."""
    current, dense = space.layout_of(x), Layout.channels_last(x.type)
    return Read(x, current if current.matches(dense.with_pitch(max(current.pitch, x.shape[1]))) else dense)


def window_sizes(source: Layout, result: Layout, window: Window, groups: int = 1) -> tuple[int, ...]:
    """`Window` in window.h."""
    (batch, channels, *size), (_, filters, *out_size) = source.shape, result.shape
    geometry = (*window.kernel, *window.strides, *window.dilations, *window.before)
    return (
        batch,
        *size,
        channels // groups,
        source.pitch,
        *out_size,
        filters // groups,
        result.pitch,
        *geometry,
    )
