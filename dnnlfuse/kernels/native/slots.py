"""Giving an epilogue to a C kernel, which has one slot for each kind of post-op: see epilogue.h."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.graph import Array, Node, Value
from dnnlfuse.graph.broadcasting import lies_along
from dnnlfuse.graph.eltwise import Stage
from dnnlfuse.graph.queries import channel_axis
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.epilogue import Binary, Epilogue, PostOp, Prelu, Sum, bounds_of, full_size_adds
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Read
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import alike
from dnnlfuse.target import Target

_UNSCALED = Stage("linear", 1.0)


class Slots(NamedTuple):
    """In the order in which they apply."""

    addend_before: Sum | None
    activation: Stage | Prelu | None
    clamp: Stage | None
    scaling: Stage | None
    """Only after one of those two. Before them, it belongs in the weights or their scales."""
    addend_after: Sum | None
    factor: Value | None = None
    """In place of that addend, and of the result's shape too."""

    @classmethod
    def of(cls, post_ops: Sequence[PostOp], head: Node, target: Target) -> Slots | None:
        """None if some post-op finds no slot."""
        waiting = list(post_ops)

        def take(fits: Callable[[PostOp], bool]) -> Any:
            return waiting.pop(0) if waiting and fits(waiting[0]) else None

        first, activation = take(_is_sum), take(lambda each: _is_activation(each, head, target))
        clamp, scaling = take(_is_clamp), None
        while (activation or clamp) and (later := take(_is_linear)):
            scaling = composed([scaling or _UNSCALED, later])
        last = take(_is_sum)
        product = None if last else take(lambda each: _is_product(each, head))
        slots = cls(first, activation, clamp, scaling, last, product and product.operand)
        return None if waiting else slots

    @classmethod
    def in_float(
        cls, epilogue: Epilogue, head: Node, target: Target, adds_first: bool = True
    ) -> Slots | None:
        """A float kernel does not quantize. Unless it `adds_first`, it takes an addend only at the end."""
        slots = cls.of(epilogue.post_ops, head, target) if epilogue.dtype == FLOAT32 else None
        if slots and slots.addend_before and not adds_first:
            return cls(None, None, None, None, slots.addend_before) if len(epilogue.post_ops) == 1 else None
        return slots

    @property
    def only_clamps(self) -> bool:
        """Once it has added the bias and any first addend."""
        return not (self.activation or self.scaling or self.addend_after or self.factor)

    def only_applies(self, algorithm: str) -> bool:
        """Likewise."""
        is_that = isinstance(self.activation, Stage) and self.activation.algorithm == algorithm
        return is_that and not (self.clamp or self.scaling or self.addend_after or self.factor)

    @property
    def bounds(self) -> tuple[float, float]:
        return bounds_of(self.clamp) or (-math.inf, math.inf)

    @property
    def overwritable(self) -> Value | None:
        """A kernel reads each element of it before it writes that element of the result."""
        return self.addend_before.addend if self.addend_before else None

    def fields(self, target: Target, bias: Array, result: Layout, panel: int) -> Fields:
        """`Epilogue` in epilogue.h. The addends are read in the layout `result`."""
        slopes: Array | float | None = None
        match function := self.activation:
            case Prelu(given):
                slopes, function = given.array().ravel(), None
            case Stage("relu", slope):
                slopes, function = slope, None
        algorithm, alpha, beta = function if isinstance(function, Stage) else Stage("identity")
        before, after = (
            each and Read(each.addend, result) for each in (self.addend_before, self.addend_after)
        )
        return {
            "bias": per_channel(bias, panel),
            "addend_before": before,
            "slopes": None if slopes is None else per_channel(np.broadcast_to(slopes, len(bias)), panel),
            "activation": None
            if self.only_clamps
            else target.microkernels[f"activation_{algorithm}"].address,
            "alpha": alpha,
            "beta": beta,
            "bounds": bounds_fields(*self.bounds),
            "gain": (self.scaling or _UNSCALED).alpha,
            "offset": (self.scaling or _UNSCALED).beta,
            "addend_after": Read(self.factor, result) if self.factor else after,
            "multiplies": bool(self.factor),
        }


def with_sums(chain: Chain) -> Epilogue:
    return Epilogue.of(chain, {link: Sum(addend) for link, addend in full_size_adds(chain)})


def float_bias(layer: Node) -> Array:
    bias = layer.optional(2)
    return bias.array() if bias else np.zeros(layer.operands[1].shape[:1], np.float32)


def per_channel(vector: Array, panel: int) -> Read:
    """A whole panel can be read from any channel on."""
    return Read.numbers(np.pad(vector, (0, panel)))


def bounds_fields(low: float, high: float) -> Fields:
    return {"low": low, "high": high}


def composed(linear_stages: Sequence[Stage]) -> Stage:
    gain, offset = 1.0, 0.0
    for _, next_gain, next_offset in linear_stages:
        gain, offset = gain * next_gain, offset * next_gain + next_offset
    return Stage("linear", gain, offset)


def _is_sum(post_op: PostOp) -> bool:
    return isinstance(post_op, Sum)


def _is_product(post_op: PostOp, head: Node) -> bool:
    return (
        isinstance(post_op, Binary)
        and post_op.op == "mul"
        and alike(post_op.operand.shape, head.output.shape)
    )


def _is_linear(post_op: PostOp) -> bool:
    return isinstance(post_op, Stage) and post_op.algorithm == "linear"


def _is_clamp(post_op: PostOp) -> bool:
    return bounds_of(post_op) is not None


def _is_activation(post_op: PostOp, head: Node, target: Target) -> bool:
    match post_op:
        case Prelu(slopes):
            return bool(slopes.constant) and lies_along(slopes.shape, head.output.shape, channel_axis(head))
        case Stage("relu", slope):
            return slope != 0
        case Stage(algorithm):
            return f"activation_{algorithm}" in target.microkernels
    return False
