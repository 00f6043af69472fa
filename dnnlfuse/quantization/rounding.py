"""Rounding a layer's weights to int8.

With calibration data, `compensation` cancels what errors it can, and what remains on average goes into the
bias. Codes always keep within the limits of `graph.weight_scales`, so the one file is exact on every CPU.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dnnlfuse.graph import Array, Node
from dnnlfuse.graph.queries import is_depthwise
from dnnlfuse.graph.weight_scales import LARGEST_CODE, PAIR_LIMIT, weight_scales
from dnnlfuse.quantization.compensation import Nearest, feedback_factor, round_with_feedback
from dnnlfuse.quantization.encoding import Encoding
from dnnlfuse.quantization.moments import InputMoments


class Int8Weight(NamedTuple):
    codes: Array
    scales: Array
    bias: Array


def round_weight(
    layer: Node, moments: InputMoments | None, per_channel: bool, encoding: Encoding | None = None
) -> Int8Weight:
    """For an input in that encoding. The moments are of the input before it."""
    shape, stored_bias = layer.operands[1].shape, layer.optional(2)
    groups = layer.attrs.get("groups", 1)
    gains = _by_column(layer, encoding.gains if encoding else None, 1)
    shifts = _by_column(layer, encoding.shifts if encoding else None, 0)
    weight = layer.operands[1].array().reshape(groups, shape[0] // groups, -1) / gains[:, None]
    scales = weight_scales(weight.reshape(shape), per_channel, paired=not is_depthwise(layer))
    ideal = weight / scales.reshape(groups, -1, 1)
    codes = np.rint(ideal)
    means = moments.mean() * gains + shifts if moments else shifts
    for index, block in enumerate(moments.blocks if moments else ()):
        assert moments
        covariance = moments.covariance(index) * gains[:, block, None] * gains[:, None, block]
        if factor := feedback_factor(covariance, moments.rows):
            nearest = _within_limits(_partners(layer, block), factor.order)
            codes[..., block] = round_with_feedback(ideal[..., block], factor, nearest)
    mean_error = np.einsum("gok,gk->go", ideal - codes, means) - np.einsum(
        "gok,gk->go", ideal, shifts, dtype=float
    )
    bias = (stored_bias.array() if stored_bias else 0) + mean_error.ravel() * scales
    return Int8Weight(codes.reshape(shape).astype(np.int8), scales, bias.astype(np.float32))


def _by_column(layer: Node, of_channels: Array | None, default: float) -> Array:
    """As (groups, columns of the weight)."""
    groups, (_, channels, *kernel) = layer.attrs.get("groups", 1), layer.operands[1].shape
    given = np.float32(default) if of_channels is None else of_channels.ravel()
    return np.repeat(np.broadcast_to(given, groups * channels), math.prod(kernel)).reshape(groups, -1)


def _within_limits(partners: Array | int, order: Array) -> Nearest:
    position = np.argsort(order)

    def nearest(target: Array, k: int, codes: Array) -> Array:
        code, limit = np.rint(target), partners if isinstance(partners, int) else LARGEST_CODE
        if not isinstance(partners, int):
            # A partner that is still to be rounded is 0 here, and gives way in its turn.
            partner = codes[:, position[partners[order[k]]]]
            code = np.minimum(np.maximum(code, -PAIR_LIMIT - partner), PAIR_LIMIT - partner)
        return np.asarray(np.minimum(np.maximum(code, -limit), limit))

    return nearest


def _partners(layer: Node, block: slice) -> Array | int:
    """For each column, the one that is added to it in 16 bits; or else a limit on each code by itself."""
    channels, *kernel = layer.operands[1].shape[1:]
    if is_depthwise(layer) or channels % 2:
        return LARGEST_CODE if is_depthwise(layer) else PAIR_LIMIT // 2
    taps = math.prod(kernel)
    channel, tap = np.divmod(np.arange(block.stop - block.start), taps)
    return np.asarray((channel ^ 1) * taps + tap)


def in_whole_steps(bias: Array, steps: Array) -> Array:
    """Other runtimes hold the bias as an int32. With ours rounded alike, an export gives our answers."""
    with np.errstate(all="ignore"):
        rounded = np.rint(bias / steps) * steps
    return np.where(np.isfinite(rounded), rounded, bias)
