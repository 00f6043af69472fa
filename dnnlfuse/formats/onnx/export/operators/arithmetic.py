"""Functions of broadcast tensors, casts and reductions."""

from __future__ import annotations

import functools

import numpy as np

from dnnlfuse.formats.onnx.export.operators.integer_products import integer_product
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, element_type, writes
from dnnlfuse.graph import Shape, TensorType, Value
from dnnlfuse.graph.operators.arithmetic import broadcast_type
from dnnlfuse.graph.operators.reductions import reduced_axes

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
    "isnan": "IsNaN",
    "isinf": "IsInf",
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
def fmod(out: Writer, left: Value, right: Value) -> str:
    return out.emit("Mod", *_alike(out, left, right), fmod=1)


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
    width = out.emit("Cast", out.vector([out.size(model, -1)]), to=element_type(x.dtype))
    return out.emit("Div", x, out.emit("Sqrt", width))


@writes("reduce")
def reduce(out: Writer, x: Value, *, function: str, axes: Shape | None = None, keep: bool = False) -> Operand:
    if not (axes := reduced_axes(axes, x.rank)):
        return x
    if function == "sum":
        return out.emit("ReduceSum", x, out.vector(axes), keepdims=int(keep))
    return out.emit(f"Reduce{function.capitalize()}", x, axes=axes, keepdims=int(keep))


@writes("arg_reduce")
def arg_reduce(
    out: Writer, x: Value, *, function: str, axis: int | None = None, keep: bool = False
) -> Operand:
    if axis is None:
        position = out("arg_reduce", out("reshape", x, shape=(-1,)), function=function, axis=0)
        return out("reshape", position, shape=(1,) * x.rank) if keep else position
    return out.emit(f"Arg{function.capitalize()}", x, axis=axis, keepdims=int(keep))


@writes("cumsum")
def cumsum(out: Writer, x: Value, *, axis: int) -> str:
    return out.emit("CumSum", x, out.constant(axis, np.int64))
