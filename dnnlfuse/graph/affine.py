"""Nodes that only scale and shift each channel by constants."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dnnlfuse.graph.broadcasting import lies_along
from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.graph.graph import Node
from dnnlfuse.graph.operators.normalization import batch_norm_as_affine
from dnnlfuse.graph.values import FLOAT32, Array, Value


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
