"""Which int8 weights give exact sums on a CPU without VNNI.

There, the products of two neighbouring input channels (0 and 1, 2 and 3, ...) are added in 16 bits,
with saturation. Codes of the input reach 255, so two weights of the same sign may sum to 128 at most.
"""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from dnnlfuse.graph import Array, Constant

PAIR_LIMIT = 128


class Extent(NamedTuple):
    lowest: int
    highest: int
    saturates: bool


_extents: WeakKeyDictionary[Constant, Extent] = WeakKeyDictionary()


def pair_sums(weight: Array) -> Array:
    """For each filter, the largest magnitude that two weights which are added together can have.

    With an odd number of channels, a kernel may pair any two.
    """
    sums = np.abs(2 * weight if weight.shape[1] % 2 else weight[:, 0::2] + weight[:, 1::2])
    return np.asarray(sums.reshape(len(weight), -1).max(axis=1))


def extent_of(codes: Constant) -> Extent:
    if codes not in _extents:
        array = codes.array().astype(np.int16)
        _extents[codes] = Extent(
            int(array.min()), int(array.max()), bool(pair_sums(array).max() > PAIR_LIMIT)
        )
    return _extents[codes]
