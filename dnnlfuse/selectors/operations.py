"""Element-wise nodes as the operations of a program for our C kernels: see program.h and combinations.c."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.graph import Constant, Node, Value
from dnnlfuse.graph.affine import as_affine
from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.graph.operators.logic import PREDICATES
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.graph.values import FLOAT32

BOOL, INT32, INT64 = map(np.dtype, ("bool", "int32", "int64"))
_AS_FLOATS = (FLOAT32, BOOL, np.dtype("uint8"), np.dtype("int8"))
"""A float holds each of their values."""
_AS_WHOLES = (INT32, INT64)
_POWERS = {2: "square", 3: "cube", 0.5: "sqrt"}
_NOT_IN_ONEDNN = ("floor", "ceil", "trunc", "round_half_even", "sign", "sin", "cos")


class Operation(NamedTuple):
    name: str
    operands: tuple[Value | None, ...] = (None,)
    """None stands for the result of the operation before."""
    alpha: float = 0.0
    beta: float = 0.0


COPY = "copy"
"""It takes no instruction."""


def operations_of(node: Node, microkernels: Container[str]) -> Sequence[Operation] | None:
    """None unless this build can compute the node in a program. Its operands broadcast to its result."""
    types = {value.dtype for value in (*node.operands, node.output)}
    if not node.operands or len(node.outputs) > 1 or not types <= {*_AS_FLOATS, *_AS_WHOLES}:
        return None
    found = _spelled_out(node)
    is_known = all(
        name == COPY or f"combination_{name}" in microkernels or f"activation_{name}" in microkernels
        for name, *_ in found
    )
    return found if found and is_known and "elementwise" in microkernels else None


def _spelled_out(node: Node) -> list[Operation]:
    x, result = node.operands[0], node.output.dtype
    if node.op in ("identity", "broadcast_to"):
        return [Operation(COPY, (x,))]
    if node.op == "cast":
        return _cast(x, result)
    if node.op == "where":
        return _where(*node.operands)
    if node.op == "quantize":
        return _quantize(node)
    if node.op == "batch_norm":
        return _batch_norm(node)
    if node.op in ("abs", "negative") and x.dtype in _AS_WHOLES:
        return [Operation(f"whole_{node.op}", (x,)), *_wrapping(result)]
    if node.op in ELTWISE:
        return _eltwise(node) if x.dtype == FLOAT32 else []
    if not (node.op in PREDICATES or traits_of(node).broadcasts):
        return []
    if all(value.dtype in _AS_WHOLES for value in node.operands):
        return [Operation(f"whole_{node.op}", node.operands), *_wrapping(result)]
    fits = _AS_FLOATS if node.op in PREDICATES else (FLOAT32,)
    return [Operation(node.op, node.operands)] if all(value.dtype in fits for value in node.operands) else []


def _wrapping(dtype: np.dtype[Any]) -> list[Operation]:
    return [Operation("whole_to_int32")] if dtype == INT32 else []


def _cast(x: Value, dtype: np.dtype[Any]) -> list[Operation]:
    start, is_whole = Operation(COPY, (x,)), x.dtype in _AS_WHOLES
    if dtype in _AS_WHOLES:
        if x.dtype == FLOAT32 and dtype == INT32:  # Out of range, NumPy's result is not the wrapped one.
            return []
        return [start, *(_wrapping(dtype) if is_whole else [Operation("whole_from_float")])]
    as_float = [start, Operation("whole_to_float")] if is_whole else [start]
    if dtype == BOOL:
        return [*as_float, Operation("nonzero")]
    return as_float if dtype == FLOAT32 or x.dtype == BOOL else []


def _where(condition: Value, *choices: Value) -> list[Operation]:
    if choices[0].dtype != choices[1].dtype:
        return []
    name = "whole_where" if choices[0].dtype in _AS_WHOLES else "where"
    return [*_cast(condition, FLOAT32), Operation(name, (None, *choices))]


def _quantize(node: Node) -> list[Operation]:
    """Storing the result makes it saturate."""
    x, scale, zero_point = node.operands
    if {x.dtype, scale.dtype} != {FLOAT32} or node.output.dtype.itemsize > 1 or scale.type.size > 1:
        return []
    rounded = [Operation("div", (x, scale)), Operation("round_half_even")]
    return [*rounded, Operation("whole_added", (None, zero_point))] if zero_point.type.size == 1 else []


def _batch_norm(node: Node) -> list[Operation]:
    x = node.operands[0]
    axis = node.attrs["axis"] % x.rank
    if x.dtype != FLOAT32 or not (affine := as_affine(node, x, axis)):
        return []
    shape = (-1,) + (1,) * (x.rank - 1 - axis)
    with np.errstate(over="ignore"):
        scale, shift = (
            Value.holding(Constant.of(np.reshape(vector, shape).astype(FLOAT32)))
            for vector in (affine.scale, affine.shift)
        )
    return [Operation("mul", (x, scale)), Operation("add", (None, shift))]


def _eltwise(node: Node) -> list[Operation]:
    stages = [Stage(node.op)] if node.op in _NOT_IN_ONEDNN else ELTWISE[node.op].stages(node.attrs)
    return [Operation(COPY, node.operands), *map(_of_stage, stages)] if stages else []


def _of_stage(stage: Stage) -> Operation:
    match stage:
        case Stage("pow", factor, -1):
            return Operation("reciprocal", alpha=factor)
        case Stage("pow", 1, power) if power in _POWERS:
            return Operation(_POWERS[power])
    return Operation(stage.algorithm, alpha=stage.alpha, beta=stage.beta)
