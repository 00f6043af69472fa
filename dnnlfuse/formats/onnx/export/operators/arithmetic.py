"""Functions of broadcast tensors, casts and reductions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.operators.integer_products import integer_product
from dnnlfuse.formats.onnx.export.traced import Traced, traced
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, element_type, writes
from dnnlfuse.graph import TensorType, Value
from dnnlfuse.graph.operators.arithmetic import broadcast_type

_ON_NUMBERS = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "pow": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "prelu": "PRelu",
    "matmul": "MatMul",
    "matmul_with_vectors": "MatMul",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}
_ON_BOOLEANS = {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"}


def _alike(out: Writer, *operands: Value) -> list[Value]:
    dtype = broadcast_type(*(TensorType((), x.dtype) for x in operands)).dtype
    return [out.cast(x, dtype) for x in operands]


def _on_numbers(op: str, out: Writer, *operands: Value) -> str:
    return out.emit(op, *_alike(out, *operands))


def _on_booleans(op: str, out: Writer, *operands: Value) -> str:
    return out.emit(op, *(out.cast(x, bool) for x in operands))


for _table, _write in ((_ON_NUMBERS, _on_numbers), (_ON_BOOLEANS, _on_booleans)):
    for _ours, _theirs in _table.items():
        writes(_ours)(functools.partial(_write, _theirs))


@writes("not_equal")
def not_equal(out: Writer, left: Value, right: Value) -> Value:
    return out("logical_not", out("equal", left, right))


@writes("fmod")
def fmod(out: Writer, left: Value, right: Value) -> Operand:
    left, right = _alike(out, left, right)
    if left.dtype.kind == "f":
        return out.emit("Mod", left, right, fmod=1)
    # ONNX Runtime's goes through float64, which is too coarse for large integers.
    return out("sub", left, out("mul", out("div", left, right), right))


@writes("mod")
def mod(out: Writer, left: Value, right: Value) -> Operand:
    left, right = _alike(out, left, right)
    if left.dtype.kind != "f":
        one = out.constant(1, right.dtype)  # It leaves no rest, as 0 does here. ONNX Runtime refuses 0.
        return out.emit("Mod", left, out("where", right, right, one))
    rest, divisor = traced(out, out("fmod", left, right), right)
    result: Any = np.where((rest != 0) & ((rest < 0) != (divisor < 0)), rest + divisor, rest)
    return out.value(result.value)


@writes("floor_div")
def floor_div(out: Writer, left: Value, right: Value) -> Value:
    whole = out("div", out("sub", left, out("mod", left, right)), right)
    return out("round_half_even", whole) if whole.dtype.kind == "f" else whole


def _is_negative(x: Any) -> Any:
    """True of -0 too."""
    return (x < 0) | (1 / x < 0)


def _arctan2(y: Any, x: Any) -> Any:
    angle = np.where((x == 0) & (y == 0), y, np.arctan(y / x))
    return np.where(_is_negative(x), np.where(_is_negative(y), angle - math.pi, angle + math.pi), angle)


def _hypot(x: Any, y: Any) -> Any:
    """Without squares that overflow."""
    longer, shorter = np.maximum(np.abs(x), np.abs(y)), np.minimum(np.abs(x), np.abs(y))
    return longer * np.sqrt(np.square(np.where(longer == shorter, 1, shorter / longer)) + 1)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "fmax": lambda x, y: np.where((x > y) | (y != y), x, y),
    "fmin": lambda x, y: np.where((x < y) | (y != y), x, y),
    "hypot": _hypot,
    "arctan2": _arctan2,
    "copysign": lambda x, y: np.where(_is_negative(y), -np.abs(x), np.abs(x)),
    "logaddexp": lambda x, y: np.maximum(x, y) + np.log1p(np.exp(np.where(x == y, 0, -np.abs(x - y)))),
}
_CLASSES: dict[str, Callable[..., Any]] = {
    "isnan": np.isnan,
    "isinf": lambda x: x.apply("IsInf"),
    "isposinf": lambda x: x == math.inf,
    "isneginf": lambda x: x == -math.inf,
    "isfinite": lambda x: np.abs(x) < math.inf,
}


def _by_formula(formula: Callable[..., Traced], out: Writer, *operands: Value) -> Value:
    operands = tuple(_alike(out, *operands))
    return out.cast(formula(*traced(out, *operands)).value, operands[0].dtype)


def _classified(test: Callable[..., Traced], out: Writer, x: Value) -> Value:
    return test(Traced(out, x).astype(x.dtype if x.dtype == np.float64 else np.float32)).value


def _bitwise(name: str, out: Writer, *operands: Value) -> str:
    left, right = _alike(out, *operands)
    return out.emit(name if left.dtype == bool else f"Bitwise{name}", left, right)


def _shifted(direction: str, out: Writer, *operands: Value) -> Value:
    """ONNX shifts unsigned numbers only, and by less than their width."""
    x, count = traced(out, *_alike(out, *operands))
    dtype, bits = x.value.dtype, 8 * x.value.dtype.itemsize
    flips = dtype.kind == "i" and direction == "RIGHT"  # The bits of a negative number, so that ones come in.
    source = np.where(x < 0, -1 - x, x) if flips else x
    fits = (count >= 0) & (count < bits)
    unsigned = (each.astype(np.uint64) for each in (source, np.where(fits, count, 0)))
    result: Any = np.where(fits, x.apply("BitShift", *unsigned, direction=direction).astype(dtype), 0)
    result = np.where(x < 0, -1 - result, result) if flips else result
    return out.value(result.value)


for _ours, _formula in _FORMULAS.items():
    writes(_ours)(functools.partial(_by_formula, _formula))
for _ours, _formula in _CLASSES.items():
    writes(_ours)(functools.partial(_classified, _formula))
for _theirs in ("And", "Or", "Xor"):
    writes(f"bitwise_{_theirs.lower()}")(functools.partial(_bitwise, _theirs))
for _theirs in ("LEFT", "RIGHT"):
    writes(f"{_theirs.lower()}_shift")(functools.partial(_shifted, _theirs))


@writes("power_in_base_type")
def power_in_base_type(out: Writer, base: Value, exponent: Value) -> Operand:
    return out.emit("Pow", base, out.cast(exponent, base.dtype) if base.dtype.kind == "f" else exponent)


@writes("where")
def where(out: Writer, condition: Value, if_true: Value, if_false: Value) -> str:
    return out.emit("Where", out.cast(condition, bool), *_alike(out, if_true, if_false))


@writes("cast")
def cast(out: Writer, x: Value, *, dtype: str) -> Operand:
    if dtype == "int32" and (product := integer_product(out, x)):
        return product
    return x if x.dtype == dtype else out.emit("Cast", x, to=element_type(dtype))


@writes("div_sqrt_width")
def div_sqrt_width(out: Writer, x: Value, model: Value) -> str:
    width = out.emit("Cast", out.vector([model.shape[-1]]), to=element_type(x.dtype))
    return out.emit("Div", x, out.emit("Sqrt", width))
