"""Rewrites around convolutions and pools that spare a copy or arithmetic."""

from __future__ import annotations

from dnnlfuse.graph import Editor, Graph
from dnnlfuse.graph.operators.layers import conv_window
from dnnlfuse.graph.queries import (
    is_int8,
    window_of,
)


def fold_pads(graph: Graph) -> Graph:
    """Zeros around an image become the padding of the convolution that reads it."""
    editor = Editor(graph)
    for node in editor.walk():
        pad = graph.made_by(node.operands[0], "pad") if node.op == "conv" else None
        if not pad or pad.attrs.get("mode", "constant") != "constant" or pad.attrs.get("value", 0) != 0:
            continue
        batch, channels, *around = pad.attrs["pads"]
        own = node.attrs.get("pads") or [(0, 0)] * len(around)
        if any(batch) or any(channels) or min(map(min, around)) < 0 or isinstance(own, str):
            continue
        pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(around, own, strict=True))
        x, attrs = pad.operands[0], {**node.attrs, "pads": pads}
        # Padding as wide as the kernel would rule out int8 and bf16.
        if not conv_window(x.shape, node.operands[1].shape, **attrs).can_miss_data:
            # The first origin names a node, and the last names its result.
            editor.origins = (*node.origins, *pad.origins, *node.origins)
            editor.replace(node.output, editor("conv", x, *node.inputs[1:], **attrs))
    return editor.finish()


def pool_before_pointwise(graph: Graph) -> Graph:
    """An average commutes with a 1 x 1 convolution, which then has fewer pixels to compute."""
    editor = Editor(graph)
    for node in editor.walk():
        conv = graph.made_by(node.operands[0], "conv") if node.op == "avg_pool" else None
        if not conv or is_int8(conv) or not graph.sole_reader(conv.output):
            continue
        window, pool = window_of(conv), window_of(node)
        shrinks = 2 * node.output.type.size <= conv.output.type.size
        if (
            shrinks
            and window.is_pointwise
            and max(window.strides) == 1
            and not (pool.is_padded or any(pool.overhang))
        ):
            pooled = editor("avg_pool", conv.operands[0], **node.attrs)
            editor.origins = conv.origins
            editor.replace(node.output, editor("conv", pooled, *conv.inputs[1:], **conv.attrs))
    return editor.finish()
