"""Which int8 weights give exact sums on a CPU without VNNI. `graph.weight_scales` has the rule."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

from dnnlfuse.graph import Constant
from dnnlfuse.graph.weight_scales import PAIR_LIMIT, pair_sums


class Extent(NamedTuple):
    lowest: int
    highest: int
    saturates: bool


_extents: WeakKeyDictionary[Constant, Extent] = WeakKeyDictionary()


def extent_of(codes: Constant) -> Extent:
    if codes not in _extents:
        array = codes.array()
        _extents[codes] = Extent(
            int(array.min()), int(array.max()), bool(pair_sums(array).max() > PAIR_LIMIT)
        )
    return _extents[codes]
