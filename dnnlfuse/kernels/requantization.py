"""From an int8 layer's sums to its result, as our C kernels take it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dnnlfuse.graph import Array, Value
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import (
    is_int8,
    weight_storage,
)
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.finish import Finish
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.proposal import Read
from dnnlfuse.kernels.steps import FixedQuantization, Quantization
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.selectors import Chain


@dataclass(frozen=True)
class Requantization:
    """finish(sums * scales + addend * addend_scale) * gain + offset, where inputs count from `zero_point`."""

    zero_point: int
    scales: Array
    finish: Finish
    addend_scale: float = 1
    gain: float = 1
    offset: float = 0
    adds_codes: bool = False

    @classmethod
    def of(cls, space: Workspace, chain: Chain) -> Requantization | None:
        """None unless the layer reads unsigned codes, and every scale is known now."""
        layer, x = chain.head, chain.head.operands[0]
        if (
            not is_int8(layer)
            or not (given := _unsigned(space, x))
            or chain.output.dtype not in (UINT8, FLOAT32)
        ):
            return None
        wanted = Quantization.of(chain.links[-1]).fixed if chain.output.dtype == UINT8 else None
        if not (finish := Finish.of(chain.without_last() if wanted else chain)):
            return None
        found = cls(given.zero_point, weight_storage(layer).scales.astype(np.float64) * given.scale, finish)
        if finish.addend_before and (addend := _unsigned(space, finish.addend_before)):
            shifted = replace(finish, bias=finish.bias.astype(np.float64) - addend.scale * addend.zero_point)
            found = replace(found, finish=shifted, addend_scale=addend.scale, adds_codes=True)
        return found._quantized(wanted) if wanted else found

    def reads(self, result: Layout, panel: int) -> list[Read | None]:
        """The end of `Buffers` in codes.h."""
        addend = self.finish.addend_before
        floats = replace(self.finish, addend_before=None) if self.adds_codes else self.finish
        return [
            Read.numbers(np.pad(self.scales, (0, -len(self.scales) % panel))),
            Read(addend, result.holding(UINT8)) if addend and self.adds_codes else None,
            Read.numbers([self.zero_point, result.dtype == UINT8, self.addend_scale, self.gain, self.offset]),
            *floats.reads(result.holding(FLOAT32), panel),
        ]

    def _quantized(self, wanted: FixedQuantization) -> Requantization:
        gain, offset = 1 / wanted.scale, wanted.zero_point
        finish = replace(self.finish, names=(*self.finish.names, "quantize"))
        if not finish.only_clamps:
            return replace(self, finish=finish, gain=gain, offset=offset)
        low, high = np.clip(np.multiply(finish.bounds or (-math.inf, math.inf), gain) + offset, 0, 255)
        finish = replace(finish, bias=finish.bias.astype(np.float64) * gain + offset, bounds=(low, high))
        return replace(self, scales=self.scales * gain, finish=finish, addend_scale=self.addend_scale * gain)


def _unsigned(space: Workspace, value: Value) -> FixedQuantization | None:
    return space.fixed_quantization(value) if space.layout_of(value).dtype == UINT8 else None
