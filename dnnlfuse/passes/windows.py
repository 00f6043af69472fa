"""Rewrites around convolutions and pools that spare a copy or arithmetic."""

from __future__ import annotations

from typing import Any

from dnnlfuse.graph import Editor, Node, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.layers import conv_window, pool_window
from dnnlfuse.graph.queries import is_int8, window_of
from dnnlfuse.graph.window import Window
from dnnlfuse.passes.patterns import ANYTHING, Match, op
from dnnlfuse.passes.rules import Rule
from dnnlfuse.sizes import example

_X = ANYTHING.named("x")


def _with_padding(match: Match) -> dict[str, Any]:
    """The reader's attributes, once it pads for itself."""
    pad, reader = match.nodes
    around = pad.attrs["pads"][2:]
    own = reader.attrs.get("pads") or [(0, 0)] * len(around)
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(around, own, strict=True))
    return {**reader.attrs, "pads": pads} | ({"count_pads": True} if reader.op == "avg_pool" else {})


def _window_with_padding(match: Match) -> Window:
    reader, shape = match.nodes[1], match.values["x"].shape
    if reader.op == "conv":
        return conv_window(shape, reader.operands[1].shape, **_with_padding(match))
    return pool_window(shape, **_with_padding(match))


def _averages_whole_windows(pool: Node) -> bool:
    is_counted = pool.attrs.get("count_pads") or not window_of(pool).is_padded
    return is_counted and not pool.attrs.get("round_up")


def _objection_to_pad(match: Match) -> str | None:
    pad, reader = match.nodes
    batch, channels, *around = pad.attrs["pads"]
    if pad.attrs.get("mode", "constant") != "constant" or pad.attrs.get("value", 0) != 0:
        cause = "it pads with something other than zeros"
    elif any(batch) or any(channels) or min(map(min, around)) < 0:
        cause = "it crops, or pads the batch or the channels"
    elif isinstance(reader.attrs.get("pads"), str):
        cause = "the reader's own padding follows the size of its input"
    elif reader.op == "avg_pool" and not _averages_whole_windows(reader):
        cause = "the pooling leaves its own padding or overhang out of the average"
    elif _window_with_padding(match).can_miss_data:
        cause = "padding as wide as the kernel would rule out int8 and bf16"
    else:
        return None
    return f"{pad.name!r} is not folded into it: {cause}"


def _padding_itself(editor: Editor, match: Match) -> Value:
    pad, reader = match.nodes
    # The first origin names a node, and the last names its result.
    editor.origins = (*reader.origins, *pad.origins, *reader.origins)
    return editor(reader.op, match.values["x"], *reader.inputs[1:], **_with_padding(match))


# Zeros around an image become the padding of the convolution that reads it.
fold_pads = Rule(op("conv", op("pad", _X)), _padding_itself, _objection_to_pad)
# PyTorch writes an average that counts its padding in this way.
fold_pads_into_averages = Rule(
    op("avg_pool", op("pad", _X)).where(lambda match, _: bool(match.nodes[1].attrs.get("kernel"))),
    _padding_itself,
    _objection_to_pad,
)


def _commutes_and_shrinks(match: Match, result: Value) -> bool:
    conv, pool = match.nodes
    window, averaged = window_of(conv), window_of(pool)
    commutes = window.keeps_pixels and not (averaged.is_padded or any(averaged.overhang))
    commutes = commutes and not any(isinstance(node.attrs.get("pads"), str) for node in match.nodes)
    # At another size, the average may count zeros, to which the bias would then be added.
    commutes = commutes and not (conv.optional(2) and pool.attrs.get("short_data") == "padded")
    return commutes and not is_int8(conv) and 2 * example(result.type.size) <= example(conv.output.type.size)


def _pooling_first(editor: Editor, match: Match) -> Value:
    conv, pool = match.nodes
    editor.origins = pool.origins
    pooled = editor("avg_pool", match.values["x"], **pool.attrs)
    editor.origins = conv.origins
    return editor("conv", pooled, *conv.inputs[1:], **conv.attrs)


# An average commutes with a 1 x 1 convolution, which then has fewer pixels to compute.
pool_before_pointwise = Rule(
    op("avg_pool", op("conv", _X).private()).where(_commutes_and_shrinks), _pooling_first
)


def _activating_first(editor: Editor, match: Match) -> Value:
    _, *views, activation = match.nodes
    editor.origins = activation.origins
    value = editor(activation.op, match.values["x"], **activation.attrs)
    for view in views:
        editor.origins = view.origins
        value = editor(view.op, value, **view.attrs)
    return value


_LAYER = op("conv fc").private().named("x")
_VIEW = op("reshape transpose", _LAYER).private()

# Before the views, an activation is a post-op.
activate_before_views = Rule(
    op(" ".join(ELTWISE), _VIEW | op("reshape transpose", _VIEW).private()), _activating_first
)
