"""Operators that combine the elements along some axes, and products of tensors."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.formats.onnx.export.traced import traced
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes, writes_if_needed
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.operators.reductions import reduced_axes
from dnnlfuse.sizes import larger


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


@writes("last_arg_reduce")
def last_arg_reduce(out: Writer, x: Value, *, function: str, axis: int, keep: bool) -> str:
    return out.emit(f"Arg{function.capitalize()}", x, axis=axis, keepdims=int(keep), select_last_index=1)


@writes_if_needed("variance")
def variance(
    out: Writer, x: Value, *, axes: Shape | None = None, keep: bool = False, correction: int = 0
) -> Value:
    count = math.prod(x.shape[axis] for axis in reduced_axes(axes, x.rank))
    [biased] = traced(out, *out.spelled_out("variance", x, axes=axes, keep=keep))
    return out.value((biased * count / larger(count - correction, 0)).value)


@writes_if_needed("tensordot")
def tensordot(out: Writer, left: Value, right: Value, *, left_axes: Shape, right_axes: Shape) -> Value:
    """Paired axes have one size."""
    paired = {
        theirs % right.rank: ours % left.rank for ours, theirs in zip(left_axes, right_axes, strict=True)
    }
    partners = {ours: theirs for theirs, ours in paired.items()}
    left = out.value(left, [right.shape[partners[at]] if at in partners else None for at in range(left.rank)])
    right = out.value(right, [left.shape[paired[at]] if at in paired else None for at in range(right.rank)])
    return out.spelled_out("tensordot", left, right, left_axes=left_axes, right_axes=right_axes)[0]


@writes_if_needed("dot")
def dot(out: Writer, left: Value, right: Value) -> Value:
    return out("tensordot", left, right, left_axes=(-1,), right_axes=(max(right.rank - 2, 0),))


@writes_if_needed("einsum")
def einsum(out: Writer, *operands: Value, equation: str) -> Value:
    dtype = np.result_type(*(x.dtype for x in operands))
    equation = equation.replace(" ", "")
    terms = list(zip(equation.partition("->")[0].split(","), operands, strict=True))
    unnamed = [x.rank - len(term) + 3 if "..." in term else 0 for term, x in terms]
    filled = []
    for (term, x), own in zip(terms, unnamed, strict=True):  # In ONNX, each ellipsis has as many axes.
        first = term.find("...")
        axes = tuple(range(first, first + max(unnamed) - own)) if first >= 0 else ()
        filled.append(out("expand_dims", out.cast(x, dtype), axes=axes))
    result = out.emit("Einsum", *filled, equation=equation)
    return out.restated(result, [None] * out.value(result).rank)  # ONNX's rule overlooks broadcasting.
