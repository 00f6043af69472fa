"""Element-by-element operators: the eltwise table's rows, and functions of two broadcast tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnnlfuse.graph.broadcasting import broadcast_shapes, positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.eltwise import ELTWISE, Eltwise
from dnnlfuse.graph.registry import Operator, composite, operator, register, widened
from dnnlfuse.graph.traits import Traits, all_operands, always, broadcasts_within_samples
from dnnlfuse.graph.values import Array, TensorType, Value

_BROADCASTING = Traits(broadcasts=True, separable=broadcasts_within_samples, pixelwise=always)
_BINARY = replace(_BROADCASTING, onednn="binary", carries="anything", link="binary")
_HOMOGENEOUS = replace(_BINARY, homogeneous_in=all_operands)


@dataclass(frozen=True)
class Binary:
    reference: Callable[[Array, Array], Array]
    onednn: str | None = None
    commutes: bool = False
    scalar_forms: tuple[str | None, str | None] = (None, None)
    """The eltwise rows that it amounts to with a single number on the right, and on the left."""
    traits: Traits = _BINARY


def _divide(left: Array, right: Array) -> Array:
    if "f" in (left.dtype.kind, right.dtype.kind):
        return np.asarray(left / right)
    return np.asarray((left - np.fmod(left, right)) // right)  # Integers round towards zero, as in C.


BINARY = {
    "add": Binary(
        np.add,
        "binary_add",
        commutes=True,
        scalar_forms=("add_scalar",) * 2,
        traits=replace(_HOMOGENEOUS, reads_bf16=True, codes="rescaled"),
    ),
    "sub": Binary(np.subtract, "binary_sub", scalar_forms=("sub_scalar", "rsub_scalar"), traits=_HOMOGENEOUS),
    "mul": Binary(np.multiply, "binary_mul", commutes=True, scalar_forms=("mul_scalar",) * 2),
    "div": Binary(_divide, "binary_div", scalar_forms=("div_scalar", "rdiv_scalar")),
    "maximum": Binary(
        np.maximum, "binary_max", commutes=True, scalar_forms=("max_scalar",) * 2, traits=_HOMOGENEOUS
    ),
    "minimum": Binary(
        np.minimum, "binary_min", commutes=True, scalar_forms=("min_scalar",) * 2, traits=_HOMOGENEOUS
    ),
    "pow": Binary(np.power, scalar_forms=("pow_scalar", None)),
    "mod": Binary(np.mod),  # With the sign of the divisor.
    "fmod": Binary(np.fmod),  # With the sign of the dividend.
    "floor_div": Binary(np.floor_divide),
    "fmax": Binary(np.fmax),
    "fmin": Binary(np.fmin),
    "hypot": Binary(np.hypot),
    "arctan2": Binary(np.arctan2),
    "copysign": Binary(np.copysign),
    "logaddexp": Binary(np.logaddexp),
    "bitwise_and": Binary(np.bitwise_and),
    "bitwise_or": Binary(np.bitwise_or),
    "bitwise_xor": Binary(np.bitwise_xor),
    "left_shift": Binary(np.left_shift),
    "right_shift": Binary(np.right_shift),
}


def broadcast_type(*operands: TensorType, **_: Any) -> TensorType:
    """Operands of unlike element types give NumPy's common type, except that integers never widen a float."""
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    dtypes = [operand.dtype for operand in operands]
    return TensorType(shape, np.result_type(*([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes)))


def _eltwise_type(x: TensorType, *, promote: str | None = None, **parameters: float) -> TensorType:
    if x.dtype.kind != "f" and promote:
        return TensorType(x.shape, np.dtype(promote))
    return TensorType(x.shape, np.dtype(np.int64)) if x.dtype == bool and parameters else x


def _eltwise_operator(row: Eltwise) -> Operator:
    """Integers become floats of the type `promote`. Without it they stay, and `scalar` is truncated."""

    def reference(x: Array, *, promote: str | None = None, **parameters: float) -> Array:
        if x.dtype.kind == "f" or promote:
            return row.reference(widened(x) if x.dtype.kind == "f" else x.astype(promote), **parameters)
        if "scalar" in parameters:
            parameters["scalar"] = int(parameters["scalar"])
        return row.reference(x.astype(np.int64) if x.itemsize < 8 else x, **parameters)

    return Operator(row.name, _eltwise_type, reference, row.traits)


for _row in ELTWISE.values():
    register(_eltwise_operator(_row))
for _name, _binary in BINARY.items():
    register(Operator(_name, broadcast_type, _binary.reference, _binary.traits))


def _prelu_type(x: TensorType, slope: TensorType) -> TensorType:
    if broadcast_type(x, slope).shape != x.shape:
        raise ValueError(f"slopes of shape {slope.shape} do not fit the data")
    return x


@operator(
    _prelu_type, replace(_BROADCASTING, link="eltwise", homogeneous_in=lambda node, _: node.operands[:1])
)
def prelu(x: Array, slope: Array) -> Array:
    return np.where(x > 0, x, x * slope)


@operator(
    lambda x, *, dtype: TensorType(x.shape, np.dtype(dtype)), Traits(keeps_shape=True, separable=always)
)
def cast(x: Array, *, dtype: str) -> Array:
    return x.astype(dtype)


def _bits_type(x: TensorType, *, dtype: str) -> TensorType:
    if np.dtype(dtype).itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in width")
    if "float16" in (x.dtype.name, dtype):
        raise NotImplementedError("float16 computes in float32, so it has no bits of its own")
    return TensorType(x.shape, np.dtype(dtype))


@operator(_bits_type, Traits(separable=always))
def same_bits(x: Array, *, dtype: str) -> Array:
    return x.view(np.uint8) != 0 if dtype == "bool" else x.view(dtype)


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


@composite
def as_float(build: Builder, x: Value, *, dtype: str = "float32") -> Value:
    """Integers and booleans as `dtype`. A float keeps its own type."""
    return x if x.dtype.kind == "f" else build("cast", x, dtype=dtype)


@composite
def widen(build: Builder, x: Value) -> Value:
    """float16 as float32, for a formula whose terms can overflow where its result does not."""
    return build("cast", x, dtype="float32") if x.dtype == np.float16 else x


@composite
def number_like(build: Builder, model: Value, *, value: float) -> Value:
    """A constant of rank 0 and of the model's element type."""
    with np.errstate(all="ignore"):
        number = np.asarray(int(value) if model.dtype.kind in "iu" else value)
        return build.constant(number.astype(model.dtype))


@composite
def true_divide(build: Builder, left: Value, right: Value) -> Value:
    """Two integer tensors give float32."""
    return build("div", left if right.dtype.kind == "f" else build("as_float", left), right)


@composite
def div_sqrt_width(build: Builder, x: Value, model: Value) -> Value:
    """Divide by the square root of the size of the model's last axis."""
    return build("div_scalar", x, scalar=float(np.sqrt(model.shape[-1])))


@composite
def power_in_base_type(build: Builder, base: Value, exponent: Value) -> Value:
    """An integer to a negative or fractional power is computed in float64, and truncated."""
    if base.dtype.kind == "f":
        return build("pow", base, build("cast_like", exponent, base))
    real = build("cast_like", build("pow", base, build("cast", exponent, dtype="float64")), base)
    if exponent.dtype.kind == "f":
        return real
    zero = build.constant(0, exponent.dtype)
    exact = build("pow", base, build("cast_like", build("maximum", exponent, zero), base))
    return build("where", build("less", exponent, zero), real, exact)
