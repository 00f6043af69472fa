"""Weights in 4 or 8 bits, with a scale and a zero point for each block of a row.

A row is a filter, or an entry of a table. Its elements lie with the first of their axes last, so that a
block is a run of a filter's input channels. Of two 4-bit codes in a byte, the earlier is the low half.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[Any]

BITS = (4, 8)


def packed(codes: _Array, bits: int) -> _Array:
    """Along the last axis, which must fill whole bytes."""
    codes = codes.astype(np.uint8, copy=False)
    return codes if bits == 8 else codes[..., 0::2] | codes[..., 1::2] << 4


def unpacked(content: _Array, bits: int) -> _Array:
    if bits == 8:
        return content
    return np.stack([content & 15, content >> 4], -1).reshape(*content.shape[:-1], 2 * content.shape[-1])


def as_rows(weight: _Array, row_rank: int = 1) -> _Array:
    """Each row's elements in the order of its blocks. The last `row_rank` axes are a row's."""
    rows = weight.shape[: weight.ndim - row_rank]
    return np.moveaxis(weight, len(rows), -1).reshape(*rows, -1)


def dequantized(
    codes: _Array, scales: _Array, zero_points: _Array, bits: int, row_shape: Sequence[int]
) -> _Array:
    """`codes` are (*rows, blocks, bytes), and the other two (*rows, blocks)."""
    steps = unpacked(codes, bits).astype(np.promote_types(scales.dtype, np.float32))
    steps -= zero_points[..., None]
    steps *= scales[..., None]
    *rows, blocks, length = steps.shape
    line = steps.reshape(*rows, blocks * length)[..., : math.prod(row_shape)]
    return np.moveaxis(line.reshape(*rows, *row_shape[1:], row_shape[0]), -1, len(rows))
