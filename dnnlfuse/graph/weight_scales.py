"""Scales for int8 weights whose sums are exact on every CPU.

Without VNNI, the products of two neighbouring input channels (0 and 1, 2 and 3, ...) are added in 16 bits,
with saturation. Codes of the input reach 255, so two weights of the same sign may sum to 128 at most.
"""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph.values import Array

PAIR_LIMIT = 128
LARGEST_CODE = 127


def pair_sums(weight: Array) -> Array:
    """For each filter, the largest magnitude that two weights which are added together can have.

    With an odd number of channels, a kernel may pair any two.
    """
    first, second = (weight, weight) if weight.shape[1] % 2 else (weight[:, 0::2], weight[:, 1::2])
    sums = np.add(first, second, dtype=np.promote_types(weight.dtype, np.int16))
    return np.asarray(np.abs(sums, out=sums).reshape(len(weight), -1).max(axis=1))


def weight_scales(weight: Array, per_channel: bool, paired: bool) -> Array:
    """One for each filter. Only a depthwise convolution does not pair its weights."""
    scales = np.abs(weight).reshape(len(weight), -1).max(axis=1) / LARGEST_CODE
    if paired:  # Rounding adds less than 1 to a pair's sum.
        scales = np.maximum(scales, pair_sums(weight) / (PAIR_LIMIT - 0.5))
    scales = scales if per_channel else np.full_like(scales, scales.max())
    return np.asarray(np.maximum(scales, np.finfo(np.float32).tiny), np.float32)
