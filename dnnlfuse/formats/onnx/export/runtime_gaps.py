"""Element types that ONNX's operators, or ONNX Runtime's kernels, lack. A wider type stands in for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_NARROW = "bool int8 uint8 int16 uint16 uint32"
_ALL = slice(None)
# Operators; the operands that have the type; whether the result has it; the types that are lacking.
_GAPS = (
    ("Where", slice(1, 3), True, "bool int8 int16 uint16 uint32 uint64"),
    ("Max Min", _ALL, True, "bool int16 uint16"),
    ("Add Mul", _ALL, True, "bool"),
    ("Neg", _ALL, True, "uint8 uint16 uint32 uint64"),
    ("Less LessOrEqual Greater GreaterOrEqual", _ALL, False, "bool"),
    ("ReduceMax ReduceMin", slice(1), True, "bool int16 uint16 uint32"),
    ("ReduceSum ReduceProd ReduceMean CumSum TopK", slice(1), True, _NARROW),
    ("ArgMax ArgMin", slice(1), False, "bool int16 uint16 uint32"),
    ("MatMul Einsum", _ALL, True, "bool int8 uint8 int16 uint16"),
)
_BY_OPERATOR = {op: gap for ops, *gap in _GAPS for op in ops.split()}


class StandIn(NamedTuple):
    own: np.dtype[Any]
    wider: str
    operands: range
    of_result: bool


def stand_in_type(op: str, dtypes: Sequence[np.dtype[Any] | None]) -> StandIn | None:
    if op not in _BY_OPERATOR:
        return None
    part: Any
    part, of_result, lacking = _BY_OPERATOR[op]
    operands = range(len(dtypes))[part]
    if (own := dtypes[operands[0]]) is None or own.name not in str(lacking).split():
        return None
    # The largest of no bytes is 0, as that of no flags is False.
    is_extreme_flag = own == np.bool_ and op in ("ReduceMax", "ReduceMin")
    wider = "uint8" if is_extreme_flag else "int32" if own.itemsize < 4 else "int64"
    return StandIn(own, wider, operands, bool(of_result))
