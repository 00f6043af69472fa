"""Recognising group and instance norms: a layer norm of each group, and then a scale and a shift."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.affine import Affine, as_affine
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.context import PassContext
from dnnlfuse.selectors import Refusal
from dnnlfuse.sizes import alike, settled, varies


def recognise_grouped_norms(graph: Graph, context: PassContext) -> Graph:
    editor = Editor(graph)
    for norm in editor.walk():
        if norm.op != "layer_norm" or not (x := _image_of(graph, norm)):
            continue
        followers, affine = _followers(graph, norm, x)
        # If nothing differed from channel to channel, a norm of tokens would pass for one of channels.
        if not any(node.op != "reshape" and (x.rank > 3 or len(node.operands) > 1) for node in followers):
            if x.rank > 3:
                reason = "it is no group norm of one step: no constant scale or shift by channel reads it"
                context.refusals.append(Refusal(norm, reason))
            continue
        editor.origins, result = origins_of([norm, *followers]), followers[-1].output
        gamma, beta = (
            editor.constant(np.broadcast_to(part, settled(x.shape[1])), FLOAT32)
            for part in (affine.scale, affine.shift)
        )
        normal = editor(
            "grouped_norm",
            x,
            gamma,
            beta,
            groups=settled(norm.output.shape[1]),
            epsilon=norm.attrs["epsilon"],
        )
        editor.replace(result, reshaped(editor, normal, result.shape))
    return editor.finish()


def _image_of(graph: Graph, norm: Node) -> Value | None:
    """The tensor whose channels were reshaped to (batch, groups, the rest)."""
    grouped = x = norm.operands[0]
    if len(norm.operands) > 1 or x.rank != 3 or x.dtype != FLOAT32 or not x.type.size:
        return None
    image = None if varies(settled(x.shape[1])) else x
    while (view := graph.made_by(x, "reshape")) and (x := view.operands[0]).rank >= 3:
        is_fixed = not varies((settled(x.shape[1]), settled(grouped.shape[1])))
        if is_fixed and alike(x.shape[0], grouped.shape[0]) and x.shape[1] % grouped.shape[1] == 0:
            image = x
        if not alike(x.shape, grouped.shape):
            break
    return image


def _followers(graph: Graph, norm: Node, x: Value) -> tuple[list[Node], Affine]:
    """Reshapes between the two shapes, and scales and shifts in either, which become one for each channel."""
    followers, total, value = list[Node](), Affine(), norm.output
    while node := graph.sole_reader(value):
        if node.op == "reshape":
            if not any(alike(node.output.shape, shape) for shape in (x.shape, norm.output.shape)):
                break
        elif step := as_affine(node, value, axis=1):
            spread = (
                np.repeat(part, settled(x.shape[1]) // np.size(part)) for part in (step.scale, step.shift)
            )
            if not (combined := total.then(Affine(*spread))).fits_float32:
                break
            total = combined
        else:
            break
        followers.append(node)
        value = node.output
    return followers, total
