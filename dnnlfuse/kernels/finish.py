"""A chain's links, as the few post-ops that our C kernels carry: see `Finish` in finish.h."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dnnlfuse.graph import Array, Node, Value
from dnnlfuse.graph.broadcasting import lies_along
from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.graph.queries import (
    channel_axis,
)
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.proposal import Read
from dnnlfuse.selectors import Chain

_CURVES = ("", "logistic", "swish", "hardswish", "gelu_erf", "gelu_tanh")  # As curves.h numbers them.


@dataclass(frozen=True)
class Finish:
    """In the order in which they apply."""

    bias: Array
    addend_before: Value | None = None
    slopes: Array | None = None
    curve: Stage | None = None
    bounds: tuple[float, float] | None = None
    addend_after: Value | None = None
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, chain: Chain) -> Finish | None:
        """None if the layer's parameters are not constants, or if some link does not fit."""
        layer = chain.head
        if not all(value.constant for value in layer.operands[1:]):
            return None
        bias = layer.optional(2)
        finish = cls(bias.array() if bias else np.zeros(layer.operands[1].shape[:1], np.float32))
        for value, link in chain.flow():
            if not (longer := finish._then(value, link, channel_axis(layer))):
                return None
            finish = replace(longer, names=(*finish.names, "sum" if link.op == "add" else link.op))
        return finish

    @property
    def only_clamps(self) -> bool:
        """Once it has added the bias and any first addend."""
        return self.slopes is None and not (self.curve or self.addend_after)

    def reads(self, result: Layout, panel: int) -> list[Read | None]:
        def per_channel(vector: Array | None) -> Read | None:
            whole = len(self.bias)
            return (
                None
                if vector is None
                else Read.numbers(np.pad(np.broadcast_to(vector, whole), (0, -whole % panel)))
            )

        before, after = (
            Read(addend, result) if addend else None for addend in (self.addend_before, self.addend_after)
        )
        algorithm, *parameters = self.curve or Stage("")
        activation = Read.numbers(
            [*(self.bounds or (-math.inf, math.inf)), _CURVES.index(algorithm), *parameters]
        )
        return [per_channel(self.bias), before, per_channel(self.slopes), activation, after]

    def _then(self, value: Value, link: Node, axis: int) -> Finish | None:
        if self.addend_after:
            return None
        is_activated = self.slopes is not None or bool(self.curve or self.bounds)
        if link.op == "add" and (addend := link.other_operand(value)).shape == value.shape:
            is_first = not (is_activated or self.addend_before)
            return replace(self, addend_before=addend) if is_first else replace(self, addend_after=addend)
        if link.op == "prelu" and not is_activated:
            slopes = link.operands[1]
            fits = slopes.constant and lies_along(slopes.shape, value.shape, axis)
            return replace(self, slopes=slopes.array().ravel()) if fits else None
        match ELTWISE[link.op].stages(link.attrs) if link.op in ELTWISE and self.bounds is None else ():
            case [Stage("relu", 0)]:
                return replace(self, bounds=(0, math.inf))
            case [Stage("clip", low, high)]:
                return replace(self, bounds=(low, high))
            case [Stage("relu", slope)] if not is_activated:
                return replace(self, slopes=np.asarray(slope))
            case [curve] if curve.algorithm in _CURVES and not is_activated:
                return replace(self, curve=curve)
        return None
