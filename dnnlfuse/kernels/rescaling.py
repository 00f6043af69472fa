"""Making a list of post-ops shorter without changing what it computes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dnnlfuse.onednn.attributes import EltwisePostOp, PostOp, SumPostOp


def linear(gain: float, offset: float = 0.0) -> EltwisePostOp:
    return EltwisePostOp("eltwise_linear", gain, offset)


def with_quantization(
    entries: Sequence[PostOp], gain: float, offset: float, dtype: np.dtype[Any]
) -> list[PostOp]:
    """`entries`, then x * gain + offset, for a result that saturates to `dtype`.

    The map moves as far forward as it can: at the very front, a layer folds it into its scales for free.
    A clamp that saturation repeats is dropped.
    """
    before, after = list(entries), []
    while before and (moved := _moved_past(before[-1], gain, offset)):
        before.pop()
        after.append(moved)
    limits = np.iinfo(dtype)
    match after:
        case [EltwisePostOp("eltwise_clip", low, high), *_] if (
            low < limits.min + 0.5 and high > limits.max - 0.5
        ):
            del after[0]
    match before:
        case [*_, EltwisePostOp("eltwise_linear", first_gain, first_offset)]:
            before.pop()
            gain, offset = first_gain * gain, first_offset * gain + offset
    is_identity = math.isclose(gain, 1, rel_tol=1e-9) and abs(offset) < 1e-6
    return [*before, *([] if is_identity else [linear(gain, offset)]), *reversed(after)]


def _moved_past(entry: PostOp, gain: float, offset: float) -> PostOp | None:
    """What must follow the map to give the same as `entry` before it, if anything does."""
    match entry:
        case SumPostOp(scale):
            return replace(entry, scale=scale * gain)
        case EltwisePostOp("eltwise_relu", 0):
            return EltwisePostOp("eltwise_clip", offset, math.inf)
        case EltwisePostOp("eltwise_relu") if offset == 0:
            return entry
        case EltwisePostOp("eltwise_clip", low, high):
            return EltwisePostOp("eltwise_clip", low * gain + offset, high * gain + offset)
    return None
