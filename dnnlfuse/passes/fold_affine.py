"""Folding BatchNorm and constant scales and shifts into the layer before them.

For each output channel, scale * (w . x + b) + shift = (scale * w) . x + (scale * b + shift).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Constant, Editor, Graph, Node, Value
from dnnlfuse.graph.affine import Affine, as_affine
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.queries import channel_axis, is_layer, traits_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.context import PassContext


def fold_affine(graph: Graph, context: PassContext) -> Graph:
    editor = Editor(graph)
    for layer in editor.walk():
        if is_layer(layer) and layer.output.dtype == FLOAT32:
            followers, affine = _affine_followers(graph, layer, context.backend)
            if followers:
                editor.origins = origins_of([layer, *followers])
                editor.replace(followers[-1].output, _folded(editor, layer, affine))
    return editor.finish()


def _affine_followers(graph: Graph, layer: Node, backend: Backend) -> tuple[list[Node], Affine]:
    """The longest run of nodes that can be folded, and what it does to the product without its bias."""
    weight, bias = layer.operands[1], layer.optional(2)
    if bias and not bias.constant:
        return [], Affine()
    followers: list[Node] = []
    total, value = Affine(shift=bias.array().astype(np.float64) if bias else 0.0), layer.output
    while (node := graph.sole_reader(value)) and (step := as_affine(node, value, channel_axis(layer))):
        combined = total.then(step)
        if backend.switch_against(layer.op, traits_of(node).link or "") or not combined.fits_float32:
            break
        if step.scales and not weight.constant:
            break
        followers.append(node)
        total, value = combined, node.output
    return followers, total


def _folded(editor: Editor, layer: Node, affine: Affine) -> Value:
    x, weight = layer.operands[:2]
    if storage := weight.storage:
        weight = Value.holding(Constant.stored_as(storage.codes, storage.scales * affine.scale))
    elif kept := weight.blocks:
        factors = editor.constant(np.reshape(affine.scale, (-1, 1)), FLOAT32)
        scales = editor("mul", Value.holding(kept.scales), factors).constant
        assert scales
        weight = Value.holding(Constant.in_blocks(replace(kept, scales=scales))) if affine.scales else weight
    elif affine.scales:
        per_filter = np.reshape(affine.scale, (-1,) + (1,) * (weight.rank - 1))
        weight = editor("mul", weight, editor.constant(per_filter, FLOAT32))
    bias = editor.constant(np.broadcast_to(affine.shift, weight.shape[:1]), FLOAT32)
    return editor(layer.op, x, weight, bias, **layer.attrs)
