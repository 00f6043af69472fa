"""Folding the arithmetic that exporters write on shapes, where the sizes are symbols."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dnnlfuse.graph.registry import Operator
from dnnlfuse.graph.values import Array, TensorType, Value
from dnnlfuse.sizes import larger, smaller, varies

MOST_ELEMENTS = 64


def _truncated(dividend: int, divisor: int) -> int:
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncated,
    "floor_div": operator.floordiv,
    "mod": operator.mod,
    "maximum": larger,
    "minimum": smaller,
    "negative": operator.neg,
    "abs": abs,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_REDUCTIONS: dict[str, Callable[[Sequence[int]], int]] = {
    "sum": sum,
    "prod": math.prod,
    "max": functools.partial(functools.reduce, larger),
    "min": functools.partial(functools.reduce, smaller),
}
# Operators that only move elements, with the operands that those come from.
_MOVED = {"concat": slice(None), "where": slice(1, None)} | dict.fromkeys(
    ("identity", "reshape", "transpose", "slice", "split", "broadcast_to", "gather"), slice(1)
)


def fold_sizes(
    op: Operator, inputs: Sequence[Value], attrs: Mapping[str, Any], types: Sequence[TensorType]
) -> list[list[int]] | None:
    """The elements of each result, for operands that are sizes or constants. None leaves it to the call."""
    all_types = [*types, *(value.type for value in inputs)]
    if varies([attrs, *(type.shape for type in all_types)]) or max(t.size for t in all_types) > MOST_ELEMENTS:
        return None
    try:
        results = _moved(op, inputs, attrs) if op.name in _MOVED else [_computed(op, inputs, attrs, types[0])]
    except (NotImplementedError, ZeroDivisionError):
        return None
    return results[: len(types)] if all(map(_fit, results, types)) else None


def _moved(op: Operator, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> list[list[int]]:
    """The reference moves each element's position instead."""
    sources, elements, arrays = range(len(inputs))[_MOVED[op.name]], list[int](), list[Array]()
    for index, value in enumerate(inputs):
        if index in sources:
            arrays.append(len(elements) + np.arange(value.type.size).reshape(value.shape))
            elements += _elements(value)
        elif value.constant:
            arrays.append(value.array())
        else:
            raise NotImplementedError
    return [[elements[at] for at in np.ravel(result)] for result in op.run(arrays, attrs)]


def _computed(op: Operator, inputs: Sequence[Value], attrs: Mapping[str, Any], type: TensorType) -> list[int]:
    if op.name == "cast":
        return [bool(each) if type.dtype == bool else each for each in _elements(inputs[0])]
    if type.dtype.kind == "f":
        raise NotImplementedError
    if op.name == "reduce" and attrs["function"] in _REDUCTIONS and type.size == 1:
        return [_REDUCTIONS[attrs["function"]](_elements(inputs[0]))]
    if op.name not in _ELEMENTWISE or attrs:
        raise NotImplementedError
    return list(map(_ELEMENTWISE[op.name], *(_elements(value, type) for value in inputs)))


def _elements(value: Value, broadcast_to: TensorType | None = None) -> list[int]:
    if value.sizes:
        elements = list(value.sizes)
    elif whole := whole_numbers(value.array()):
        elements = whole
    elif value.type.size:
        raise NotImplementedError
    else:
        return []
    positions = np.arange(len(elements)).reshape(value.shape)
    return [elements[at] for at in np.broadcast_to(positions, (broadcast_to or value).shape).flat]


def whole_numbers(array: Array) -> list[int] | None:
    """The elements as integers, if that loses nothing."""
    numbers = array.ravel().tolist()
    if array.dtype.kind != "f":
        return list(map(int, numbers))
    is_whole = all(each.is_integer() and (each or math.copysign(1, each) > 0) for each in numbers)
    return list(map(int, numbers)) if is_whole else None


def _fit(elements: Sequence[int], type: TensorType) -> bool:
    """Whether the type holds each exactly."""
    if type.dtype == bool:
        return True
    if type.dtype.kind == "f":
        low, high = -(limit := 2 ** (np.finfo(type.dtype).nmant + 1)), limit
    else:
        low, high = np.iinfo(type.dtype).min, np.iinfo(type.dtype).max
    return all(low <= each <= high for each in elements)
