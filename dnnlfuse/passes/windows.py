"""Rewrites around convolutions and pools that spare a copy or arithmetic."""

from __future__ import annotations

from typing import Any

from dnnlfuse.graph import Editor, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.layers import conv_window
from dnnlfuse.graph.queries import is_int8, window_of
from dnnlfuse.passes.patterns import ANYTHING, Match, op
from dnnlfuse.passes.rules import Rule
from dnnlfuse.sizes import example

_X = ANYTHING.named("x")


def _with_padding(match: Match) -> dict[str, Any]:
    """The convolution's attributes, once it pads for itself."""
    pad, conv = match.nodes
    around = pad.attrs["pads"][2:]
    own = conv.attrs.get("pads") or [(0, 0)] * len(around)
    return {**conv.attrs, "pads": tuple((a + c, b + d) for (a, b), (c, d) in zip(around, own, strict=True))}


def _objection_to_pad(match: Match) -> str | None:
    pad, conv = match.nodes
    batch, channels, *around = pad.attrs["pads"]
    if pad.attrs.get("mode", "constant") != "constant" or pad.attrs.get("value", 0) != 0:
        cause = "it pads with something other than zeros"
    elif any(batch) or any(channels) or min(map(min, around)) < 0:
        cause = "it crops, or pads the batch or the channels"
    elif isinstance(conv.attrs.get("pads"), str):
        cause = "the convolution's own padding follows the size of its input"
    elif conv_window(match.values["x"].shape, conv.operands[1].shape, **_with_padding(match)).can_miss_data:
        cause = "padding as wide as the kernel would rule out int8 and bf16"
    else:
        return None
    return f"{pad.name!r} is not folded into it: {cause}"


def _padding_itself(editor: Editor, match: Match) -> Value:
    pad, conv = match.nodes
    # The first origin names a node, and the last names its result.
    editor.origins = (*conv.origins, *pad.origins, *conv.origins)
    return editor("conv", match.values["x"], *conv.inputs[1:], **_with_padding(match))


# Zeros around an image become the padding of the convolution that reads it.
fold_pads = Rule(op("conv", op("pad", _X)), _padding_itself, _objection_to_pad)


def _commutes_and_shrinks(match: Match, result: Value) -> bool:
    conv, pool = match.nodes
    window, averaged = window_of(conv), window_of(pool)
    commutes = window.keeps_pixels and not (averaged.is_padded or any(averaged.overhang))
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
