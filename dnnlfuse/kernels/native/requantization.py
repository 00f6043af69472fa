"""From an int8 layer's sums to its result, as our C kernels take it: see requantize.h."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from dnnlfuse.graph import Array, Value
from dnnlfuse.graph.affine import Affine
from dnnlfuse.graph.eltwise import Stage
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import is_int8
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.epilogue import PostOp, between_affines, fold_scales
from dnnlfuse.kernels.native.slots import Slots, per_channel, with_sums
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
    before: Affine
    """From the sums to what the slots take."""
    slots: Slots
    after: Affine
    """From what they give to what is stored."""
    addend_codes: FixedQuantization | None
    names: tuple[str, ...]

    @classmethod
    def of(
        cls,
        plan: PlanBuilder,
        chain: Chain,
        source: FixedQuantization | None,
        with_zero_point: bool = False,
    ) -> Requantization | None:
        """None unless the layer reads unsigned codes of that meaning. See `fold_scales`."""
        layer, epilogue = chain.head, with_sums(chain)
        if not (
            source
            and is_int8(layer)
            and has_constant_parameters(layer)
            and epilogue.dtype in (UINT8, FLOAT32)
        ):
            return None
        parts = tuple(part for post_op in epilogue.post_ops for part in _parts_of(post_op))
        before, rest = fold_scales(layer, source, replace(epilogue, post_ops=parts), with_zero_point)
        _, middle, trailing = between_affines(rest.post_ops, layer)
        if not (slots := Slots.of(middle, layer, plan.target)):
            return None
        after = trailing.then(Affine(epilogue.gain, epilogue.offset))
        if slots.only_clamps and not np.all(np.greater(after.scale, 0)):  # It cannot move before the clamp.
            slots = slots._replace(activation=Stage("identity"))
        addend_codes = unsigned_codes(plan, slots.addend_before.addend) if slots.addend_before else None
        return cls(source.zero_point, before, slots, after, addend_codes, epilogue.names)

    def fields(self, target: Target, result: Layout, panel: int) -> Fields:
        def vector(numbers: Array | float) -> Read:
            return per_channel(np.broadcast_to(numbers, np.shape(self.before.scale)), panel)

        first, only_clamps = self.slots.addend_before, self.slots.only_clamps
        addend_scale, addend_zero = self.addend_codes or (1, 0)
        # Without an activation between them, the two are one.
        folded = self.after if only_clamps else Affine()
        total = self.before.then(Affine(shift=-addend_scale * addend_zero)).then(folded)
        bounds = self.slots.bounds if only_clamps else (-np.inf, np.inf)
        low, high = (bound * folded.scale + folded.shift for bound in bounds)
        least = 0 if result.dtype == UINT8 else -np.inf  # Codes saturate there by themselves,
        if result.dtype == UINT8:  # but a number too large for 32 bits would wrap.
            low, high = np.clip(low, 0, 255), np.clip(high, 0, 255)
        floats = self.slots._replace(addend_before=None) if self.addend_codes else self.slots
        # Adding the negative zero keeps the sign of any zero.
        offsets = np.where(np.equal(self.after.shift, 0), -0.0, self.after.shift)
        return {
            "zero_point": self.zero_point,
            "input_scale": 1,
            "writes_codes": result.dtype == UINT8,
            "is_hard_swish": self.slots.only_applies("hardswish"),
            "scales": vector(total.scale),
            "addend_scales": first and vector(addend_scale * folded.scale),
            "lows": vector(low) if np.any(low > least) else None,
            "highs": vector(high) if np.any(high < np.inf) else None,
            "gains": None if only_clamps else vector(self.after.scale),
            "offsets": None if only_clamps else vector(offsets),
            "addend_codes": Read(first.addend, result.holding(UINT8))
            if first and self.addend_codes
            else None,
            "epilogue": floats.fields(target, np.asarray(total.shift), result.holding(FLOAT32), panel),
        }


def _parts_of(post_op: PostOp) -> list[PostOp]:
    match post_op:
        case Stage("hardsigmoid", gain, offset):
            return [Stage("linear", gain, offset), Stage("clip", 0, 1)]
    return [post_op]


def unsigned_codes(plan: PlanBuilder, value: Value) -> FixedQuantization | None:
    return plan.fixed_quantization(value) if plan.layout_of(value).dtype == UINT8 else None
