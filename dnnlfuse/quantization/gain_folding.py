"""Moving each channel's gain and shift into the layer that writes it.

That works through no activation, or one that only clamps or bends at zero. Any runtime then finds a layer
between a dequantize and a quantize node, as it expects.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.affine import Affine, as_affine
from dnnlfuse.graph.queries import channel_axis, is_channel_factor, is_layer
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.quantization.rounding import in_whole_steps

_ACTIVATIONS = ("relu", "clip", "leaky_relu", "prelu")


def with_gains_in_writers(graph: Graph) -> Graph:
    editor = Editor(graph)
    for node in editor.walk():
        if node.op != "quantize" or node.origins:
            continue
        x, added = node.operands[0], list[Node]()
        while (step := _private_producer(graph, x)) and is_channel_factor(step):
            x, added = step.operands[0], [step, *added]
        activation = step if step and step.op in _ACTIVATIONS else None
        layer = _private_producer(graph, activation.operands[0]) if activation else step
        if added and layer and is_layer(layer) and (affine := _combined(added, channel_axis(layer))):
            attrs = _moved_past(activation, affine, node) if activation else {}
            if attrs is not None and (result := _rescaled(editor, layer, affine)):
                if activation:
                    editor.origins = activation.origins
                    result = editor(activation.op, result, *activation.inputs[1:], **attrs)
                editor.replace(node.operands[0], result)
    return editor.finish()


def _private_producer(graph: Graph, x: Value) -> Node | None:
    return graph.producer(x) if graph.sole_reader(x) else None


def _combined(nodes: list[Node], axis: int) -> Affine | None:
    total = Affine()
    for node in nodes:
        if not (step := as_affine(node, node.operands[0], axis)):
            return None
        total = total.then(step)
    return total


def _moved_past(activation: Node, affine: Affine, rounder: Node) -> Mapping[str, Any] | None:
    """The attributes with which it gives the same codes after `affine`, if there are any."""
    scale, zero_point = (float(value.array()) for value in rounder.operands[1:])
    limits, shifts = np.iinfo(rounder.output.dtype), bool(np.any(affine.shift))
    floor, ceiling = ((code - zero_point) * scale for code in (limits.min, limits.max))
    low, high = (
        activation.attrs.get(key, default) * affine.scale + affine.shift
        for key, default in (("a_min", 0), ("a_max", np.inf))
    )
    saturates_below, saturates_above = np.all(low < floor + scale / 2), np.all(high > ceiling - scale / 2)
    if activation.op == "relu":
        return {} if not shifts or (saturates_below and floor == 0) else None
    if activation.op != "clip":
        return None if shifts else activation.attrs
    if saturates_above and (saturates_below or not np.any(low)):
        return {"a_min": floor if saturates_below else 0.0, "a_max": ceiling}
    return None


def _rescaled(editor: Editor, layer: Node, affine: Affine) -> Value | None:
    (x, weight), bias, editor.origins = layer.operands[:2], layer.optional(2), ()
    coded, source = (editor.graph.made_by(value, "dequantize") for value in (weight, x))
    if not (coded or weight.constant) or (bias and not bias.constant):
        return None
    shift = np.broadcast_to(
        (bias.array() if bias else 0) * affine.scale + affine.shift, weight.shape[:1]
    ).astype(FLOAT32)
    if coded and source:
        codes, scales, zero_point = coded.operands
        steps = (scales.array() * affine.scale).astype(FLOAT32)
        weight = editor("dequantize", codes, editor.constant(steps), zero_point, **coded.attrs)
        shift = in_whole_steps(shift, source.operands[1].array() * steps)
    else:
        weight = editor(
            "mul",
            weight,
            editor.constant(np.reshape(affine.scale, (-1,) + (1,) * (weight.rank - 1)), FLOAT32),
        )
    editor.origins = layer.origins
    return editor(layer.op, x, weight, editor.constant(shift), **layer.attrs)
