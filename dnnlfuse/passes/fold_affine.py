"""Folding BatchNorm and constant scales and shifts into the layer before them.

For each output channel, scale * (w . x + b) + shift = (scale * w) . x + (scale * b + shift).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Array, Constant, Editor, Graph, Node, Value
from dnnlfuse.graph.broadcasting import lies_along
from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.operators.normalization import batch_norm_as_affine
from dnnlfuse.graph.queries import (
    channel_axis,
    is_layer,
    traits_of,
)
from dnnlfuse.graph.values import FLOAT32


@dataclass(frozen=True)
class Affine:
    """x * scale + shift, each a number or one for every channel."""

    scale: Array | float = 1.0
    shift: Array | float = 0.0

    def then(self, later: Affine) -> Affine:
        with np.errstate(all="ignore"):
            return Affine(self.scale * later.scale, self.shift * later.scale + later.shift)

    @property
    def fits_float32(self) -> bool:
        return all(np.all(np.abs(part) <= np.finfo(FLOAT32).max) for part in (self.scale, self.shift))

    @property
    def scales(self) -> bool:
        return bool(np.any(np.not_equal(self.scale, 1)))


def fold_affine(graph: Graph, backend: Backend) -> Graph:
    editor = Editor(graph)
    for layer in editor.walk():
        if is_layer(layer) and layer.output.dtype == FLOAT32:
            followers, affine = _affine_followers(graph, layer, backend)
            if followers:
                editor.origins = origins_of([layer, *followers])
                editor.replace(followers[-1].output, _folded(editor, layer, affine))
    return editor.finish()


def as_affine(node: Node, value: Value, axis: int) -> Affine | None:
    """What `node` does to `value`, if that is a constant scale and shift along `axis`."""
    if node.output.type != value.type:
        return None
    if node.op in ELTWISE:
        match ELTWISE[node.op].stages(node.attrs):
            case [Stage("linear", scale, shift)]:
                return Affine(scale, shift)
    elif node.op == "batch_norm":
        if node.attrs["axis"] % value.rank == axis and all(given.constant for given in node.operands[1:]):
            gamma = node.optional(1)
            beta, mean, variance = (given.array() for given in node.operands[-3:])
            return Affine(
                *batch_norm_as_affine(gamma and gamma.array(), beta, mean, variance, node.attrs["epsilon"])
            )
    elif node.op in ("add", "sub", "mul", "div"):
        other = node.other_operand(value)
        if other.constant and lies_along(other.shape, value.shape, axis):
            return _arithmetic(node.op, other.array().astype(np.float64).ravel(), other is node.inputs[0])
    return None


def _arithmetic(op: str, constant: Array, constant_is_left: bool) -> Affine | None:
    if op == "sub":
        return Affine(-1.0, constant) if constant_is_left else Affine(shift=-constant)
    if op == "div":
        return Affine(scale=1 / constant) if not constant_is_left and constant.all() else None
    return Affine(shift=constant) if op == "add" else Affine(scale=constant)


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
    elif affine.scales:
        per_filter = np.reshape(affine.scale, (-1,) + (1,) * (weight.rank - 1))
        weight = editor("mul", weight, editor.constant(per_filter, FLOAT32))
    bias = editor.constant(np.broadcast_to(affine.shift, weight.shape[:1]), FLOAT32)
    return editor(layer.op, x, weight, bias, **layer.attrs)
