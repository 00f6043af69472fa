"""Comparisons and logic, which give booleans, and choosing by them. Any number but zero is true."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.arithmetic import broadcast_type
from dnnlfuse.graph.registry import Operator, OutOfRangeError, composite, operator, register
from dnnlfuse.graph.traits import Traits, broadcasts_within_samples
from dnnlfuse.graph.values import Array, TensorType, Value

# Each is NumPy's function of the same name.
PREDICATES = (
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
    *("isnan", "isinf", "isposinf", "isneginf", "isfinite"),
)


_BY_SAMPLE = Traits(separable=broadcasts_within_samples)


def _predicate_type(*operands: TensorType) -> TensorType:
    return TensorType(broadcast_type(*operands).shape, np.dtype(bool))


for _name in PREDICATES:
    register(Operator(_name, _predicate_type, getattr(np, _name), _BY_SAMPLE))


def _where_type(condition: TensorType, if_true: TensorType, if_false: TensorType) -> TensorType:
    chosen = broadcast_type(if_true, if_false)
    return chosen.with_shape(broadcast_type(condition, chosen).shape)


@operator(_where_type, _BY_SAMPLE)
def where(condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(condition, if_true, if_false)


@composite
def within_lengths(build: Builder, lengths: Value, data: Value, *, axis: int) -> Value:
    """True for the first elements of each line of `data` along `axis`. There is a length for each line."""
    axis = positive_axis(axis, data.rank)
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    if lengths.shape not in (before + after, before + after or (1,)):
        raise ValueError(f"its lengths have shape {lengths.shape}, expected {before + after}")
    counts = build("arange", count=data.shape[axis], dtype="int64", start=1)
    counts = build("reshape", counts, shape=counts.shape + (1,) * len(after))
    return build("less_equal", counts, build("reshape", lengths, shape=(*before, 1, *after)))


@composite
def finite(build: Builder, x: Value) -> Value:
    """Infinities become the largest numbers of their type."""
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    return build("clip", x, a_min=-largest, a_max=largest)


@operator(lambda x, *, complaint: TensorType((), np.dtype(bool)))
def required(x: Array, *, complaint: str) -> Array:
    """True, provided that all of `x` is."""
    if not x.all():
        raise OutOfRangeError(complaint)
    return np.array(True)
