"""Element-by-element operators: the eltwise table's rows, and functions of two broadcast tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnlfuse.graph.eltwise import ELTWISE, Eltwise
from dnnlfuse.graph.operators.registry import (
    Operator,
    composite,
    like_first,
    operator,
    positive_axis,
    register,
    widened,
)
from dnnlfuse.graph.values import Array, TensorType, Value

if TYPE_CHECKING:
    from dnnlfuse.graph.builder import Builder


@dataclass(frozen=True)
class Binary:
    reference: Callable[[Array, Array], Array]
    onednn: str | None = None
    commutes: bool = False


def _divide(left: Array, right: Array) -> Array:
    if left.dtype.kind == "f":
        return np.asarray(left / right)
    return np.asarray((left - np.fmod(left, right)) // right)  # Integers round towards zero, as in C.


BINARY = {
    "add": Binary(np.add, "binary_add", commutes=True),
    "sub": Binary(np.subtract, "binary_sub"),
    "mul": Binary(np.multiply, "binary_mul", commutes=True),
    "div": Binary(_divide, "binary_div"),
    "maximum": Binary(np.maximum, "binary_max", commutes=True),
    "minimum": Binary(np.minimum, "binary_min", commutes=True),
    "pow": Binary(np.power),
}


def broadcast_type(*operands: TensorType, **_: Any) -> TensorType:
    """Operands of unlike element types give NumPy's common type."""
    shapes = [operand.shape for operand in operands]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None
    return TensorType(shape, np.result_type(*(operand.dtype for operand in operands)))


def _eltwise_operator(row: Eltwise) -> Operator:
    return Operator(row.name, like_first, lambda x, **parameters: row.reference(widened(x), **parameters))


for _row in ELTWISE.values():
    register(_eltwise_operator(_row))
for _name, _binary in BINARY.items():
    register(Operator(_name, broadcast_type, _binary.reference))


def _prelu_type(x: TensorType, slope: TensorType) -> TensorType:
    if broadcast_type(x, slope).shape != x.shape:
        raise ValueError(f"slopes of shape {slope.shape} do not fit the data")
    return x


@operator(_prelu_type)
def prelu(x: Array, slope: Array) -> Array:
    return np.where(x > 0, x, x * slope)


@operator(lambda x, *, dtype: TensorType(x.shape, np.dtype(dtype)))
def cast(x: Array, *, dtype: str) -> Array:
    return x.astype(dtype)


@composite
def along_axis(build: Builder, vector: Value, data: Value, *, axis: int) -> Value:
    """A vector, shaped to broadcast along `axis` of `data`. Any other tensor is left as it is."""
    if vector.rank != 1 or data.rank < 2:
        return vector
    trailing = data.rank - 1 - positive_axis(axis, data.rank)
    return build("reshape", vector, shape=vector.shape + (1,) * trailing)


@composite
def cast_like(build: Builder, x: Value, model: Value) -> Value:
    return x if x.dtype == model.dtype else build("cast", x, dtype=model.dtype.name)
