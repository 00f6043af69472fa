"""From an int8 layer's sums to its result, as our C kernels take it: see requantize.h."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dnnlfuse.graph import Array, Value
from dnnlfuse.graph.eltwise import Stage
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import is_int8
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.epilogue import Epilogue, PostOp, Sum, fold_scales
from dnnlfuse.kernels.native.slots import Slots, composed, per_channel, with_sums
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Read
from dnnlfuse.plan.steps import FixedQuantization
from dnnlfuse.selectors import Chain
from dnnlfuse.target import Target


@dataclass(frozen=True)
class Requantization:
    zero_point: int
    """Of the input."""
    scales: Array
    bias: Array
    epilogue: Epilogue
    """What the scales and the bias leave to do."""
    slots: Slots
    adds_codes: bool

    @classmethod
    def of(
        cls, plan: PlanBuilder, chain: Chain, with_zero_point: bool = False, measures: bool = False
    ) -> Requantization | None:
        """None unless the layer reads unsigned codes, and every scale is known now. See `fold_scales`.

        A kernel that `measures` applies a scale and a zero point of the input that the call finds.
        """
        layer, epilogue = chain.head, with_sums(chain)
        source = _unsigned(plan, layer.operands[0]) if is_int8(layer) else None
        source = source or (FixedQuantization(1, 0) if measures else None)
        if not source or not has_constant_parameters(layer) or epilogue.dtype not in (UINT8, FLOAT32):
            return None
        leading, middle, trailing = _between_linear_stages(epilogue.post_ops)
        if not (slots := Slots.of(middle, layer, plan.target)):
            return None
        first = slots.addend_before
        if first and (addend_codes := _unsigned(plan, first.addend)):
            middle[0] = Sum(first.addend, *addend_codes)
        epilogue = replace(epilogue, post_ops=(*leading, *middle))
        if trailing:
            _, gain, offset = composed([*trailing, Stage("linear", epilogue.gain, epilogue.offset)])
            epilogue = replace(epilogue, gain=gain, offset=offset)
        elif slots.only_clamps:
            epilogue = epilogue.with_quantization_folded()
        affine, rest = fold_scales(layer, source, epilogue, with_zero_point)
        slots = Slots.of(rest.post_ops, layer, plan.target)
        assert slots is not None, "folding moves no post-op"
        if trailing and not slots.activation:  # A kernel applies the gain and the offset only after one.
            slots = slots._replace(activation=Stage("identity"))
        bias = np.asarray(affine.shift)
        if slots.addend_before:
            bias = bias - slots.addend_before.scale * slots.addend_before.zero_point
        if slots.only_clamps and rest.dtype == UINT8:  # Converting a number that is out of range wraps.
            slots = slots._replace(clamp=Stage("clip", *np.clip(slots.bounds, 0, 255)))
        return cls(
            source.zero_point, np.asarray(affine.scale), bias, rest, slots, bool(first and addend_codes)
        )

    def fields(self, target: Target, result: Layout, panel: int) -> Fields:
        first = self.slots.addend_before
        floats = self.slots._replace(addend_before=None) if self.adds_codes else self.slots
        return {
            "zero_point": self.zero_point,
            "input_scale": 1,
            "writes_codes": result.dtype == UINT8,
            "scales": per_channel(self.scales, panel),
            "addend_codes": Read(first.addend, result.holding(UINT8)) if first and self.adds_codes else None,
            "addend_scale": first.scale if first else 1,
            "gain": self.epilogue.gain,
            "offset": self.epilogue.offset,
            "epilogue": floats.fields(target, self.bias, result.holding(FLOAT32), panel),
        }


def _between_linear_stages(post_ops: Sequence[PostOp]) -> tuple[list[Stage], list[PostOp], list[Stage]]:
    """Those at either end need no slot: the first goes into the scales, and the last into the gain."""
    middle = [part for post_op in post_ops for part in _parts_of(post_op)]
    leading, trailing = list[Stage](), list[Stage]()
    while middle and isinstance(stage := middle[0], Stage) and stage.algorithm == "linear":
        leading = [composed([*leading, stage])]
        del middle[0]
    while middle and isinstance(stage := middle[-1], Stage) and stage.algorithm == "linear":
        trailing.insert(0, stage)
        del middle[-1]
    return leading, middle, trailing


def _parts_of(post_op: PostOp) -> list[PostOp]:
    match post_op:
        case Stage("hardsigmoid", gain, offset):
            return [Stage("linear", gain, offset), Stage("clip", 0, 1)]
    return [post_op]


def _unsigned(plan: PlanBuilder, value: Value) -> FixedQuantization | None:
    return plan.fixed_quantization(value) if plan.layout_of(value).dtype == UINT8 else None
