"""Rounding a layer's weights to int8.

With calibration data, each weight is rounded so as to cancel the errors already made, through the
correlation of the inputs: for their covariance L L^T, going from the last column to the first,

    code[k] = round(w[k] + sum over j > k of (w[j] - code[j]) * L[j, k] / L[k, k])

What remains on average goes into the bias. Codes always keep within the limits of
`graph.weight_scales`, so the one file is exact on every CPU.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dnnlfuse.graph import Array, Node
from dnnlfuse.graph.queries import is_depthwise
from dnnlfuse.graph.weight_scales import LARGEST_CODE, PAIR_LIMIT, weight_scales
from dnnlfuse.quantization.moments import InputMoments

_PANEL = 64  # Columns that are rounded between two matrix products.
_LEAST_DAMPING = 0.003


class Int8Weight(NamedTuple):
    codes: Array
    scales: Array
    bias: Array


def round_weight(layer: Node, moments: InputMoments | None, per_channel: bool) -> Int8Weight:
    weight, stored_bias = layer.operands[1].array(), layer.optional(2)
    bias = stored_bias.array() if stored_bias else np.zeros(len(weight), np.float32)
    scales = weight_scales(weight, per_channel, paired=not is_depthwise(layer))
    groups = layer.attrs.get("groups", 1)
    ideal = (weight.reshape(len(weight), -1) / scales[:, None]).reshape(groups, len(weight) // groups, -1)
    codes = np.rint(ideal)
    if moments:
        for index, block in enumerate(moments.blocks):
            factor = _feedback_factor(moments.covariance(index), moments.rows)
            if factor is not None:
                codes[..., block] = _round_with_feedback(ideal[..., block], *factor, _partners(layer, block))
        mean_error = np.einsum("gok,gk->go", ideal - codes, moments.mean()).ravel()
        bias = (bias + mean_error * scales).astype(np.float32)
    return Int8Weight(codes.reshape(weight.shape).astype(np.int8), scales, bias)


def _partners(layer: Node, block: slice) -> Array | int:
    """For each column, the one that is added to it in 16 bits; or else a limit on each code by itself."""
    channels, *kernel = layer.operands[1].shape[1:]
    if is_depthwise(layer) or channels % 2:
        return LARGEST_CODE if is_depthwise(layer) else PAIR_LIMIT // 2
    taps = math.prod(kernel)
    channel, tap = np.divmod(np.arange(block.stop - block.start), taps)
    return np.asarray((channel ^ 1) * taps + tap)


def _feedback_factor(covariance: Array, rows: int) -> tuple[Array, Array] | None:
    """An order of the columns and, in that order, L[j, k] / L[k, k]. None if the inputs tell nothing."""
    size = covariance.shape[-1]
    variances = np.einsum("gii->gi", covariance)
    if not np.isfinite(variances).all():
        return None
    order = np.argsort(variances.mean(axis=0), kind="stable")  # The columns that matter most go first.
    # Correlations that were measured on few rows are partly chance, and are trusted less.
    distrust = 0.1 * size / rows
    variances += (
        distrust * variances
        + (_LEAST_DAMPING + distrust * 0.1) * variances.mean(axis=1, keepdims=True)
        + 1e-30
    )
    try:
        lower = np.linalg.cholesky(covariance[:, order][:, :, order])
    except np.linalg.LinAlgError:
        return None
    return order, (lower / np.einsum("gii->gi", lower)[:, None, :]).astype(np.float32)


def _round_with_feedback(ideal: Array, order: Array, feedback: Array, partners: Array | int) -> Array:
    """`ideal` is (groups, filters, columns), in units of the scale."""
    wanted = np.ascontiguousarray(ideal[:, :, order].swapaxes(1, 2))
    codes, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    position = np.argsort(order)
    for stop in range(len(order), 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        targets = wanted[:, start:stop] + feedback[:, stop:, start:stop].swapaxes(1, 2) @ errors[:, stop:]
        for k in reversed(range(start, stop)):
            correction = feedback[:, None, k + 1 : stop, k] @ errors[:, k + 1 : stop]
            code = np.rint(targets[:, k - start] + correction[:, 0])
            if isinstance(partners, int):
                limit = partners
            else:  # A partner that is still to be rounded is 0 here, and gives way in its turn.
                partner = codes[:, position[partners[order[k]]]]
                code, limit = (
                    np.minimum(np.maximum(code, -PAIR_LIMIT - partner), PAIR_LIMIT - partner),
                    LARGEST_CODE,
                )
            codes[:, k] = np.minimum(np.maximum(code, -limit), limit)
            errors[:, k] = wanted[:, k] - codes[:, k]
    return codes[:, position].swapaxes(1, 2)
