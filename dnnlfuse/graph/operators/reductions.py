"""Operators that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.registry import composite, composite_with, contents, operator, widened
from dnnlfuse.graph.traits import REARRANGEMENT, Traits, spares_batch_axes
from dnnlfuse.graph.values import Array, Shape, TensorType, Value


def _extreme(x: Array, sign: int) -> float:
    """The result over no elements."""
    if x.dtype.kind in "iu":
        return np.iinfo(x.dtype).max if sign > 0 else np.iinfo(x.dtype).min
    return sign > 0 if x.dtype == bool else sign * math.inf


def _mean(x: Array, axes: Shape) -> Array:
    """Over no elements it is NaN, or 0 in a type that has no NaN."""
    count = math.prod(x.shape[axis] for axis in axes)
    return np.asarray(x.sum(axes) / (count if x.dtype.kind == "f" else max(count, 1)))


REDUCTIONS: dict[str, Callable[[Array, Shape], Array]] = {
    "sum": lambda x, axes: x.sum(axes),
    "mean": _mean,
    "prod": lambda x, axes: x.prod(axes),
    "max": lambda x, axes: x.max(axes, initial=_extreme(x, -1)),
    "min": lambda x, axes: x.min(axes, initial=_extreme(x, 1)),
}


def reduced_axes(axes: Shape | None, rank: int) -> Shape:
    """In order, and counted from the front. None means all."""
    return tuple(range(rank) if axes is None else sorted({positive_axis(axis, rank) for axis in axes}))


def _reduce_type(
    x: TensorType, *, function: str, axes: Shape | None = None, keep: bool = False
) -> TensorType:
    if function not in REDUCTIONS:
        raise ValueError(f"{function!r} is not a reduction")
    axes = reduced_axes(axes, x.rank)
    return x.with_shape(
        [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
    )


@operator(_reduce_type, Traits(separable=spares_batch_axes, onednn="reduction"))
def reduce(x: Array, *, function: str, axes: Shape | None = None, keep: bool = False) -> Array:
    """With `keep`, the reduced axes stay, with size 1."""
    axes = reduced_axes(axes, x.ndim)
    result = np.asarray(REDUCTIONS[function](widened(x), axes))
    return np.expand_dims(result, axes) if keep else result


@composite
def reduce_along(
    build: Builder, x: Value, axes: Value, *, function: str, keep: bool, empty_means_all: bool
) -> Value:
    """For axes that are an operand."""
    listed = tuple(np.ravel(contents(axes)).tolist())
    return build(
        "reduce", x, function=function, axes=None if empty_means_all and not listed else listed, keep=keep
    )


@composite
def reduce_others(build: Builder, x: Value, *, function: str, axes: Shape, keep: bool = False) -> Value:
    """Reduce along every axis but `axes`."""
    spared = reduced_axes(axes, x.rank)
    others = tuple(axis for axis in range(x.rank) if axis not in spared)
    return build("reduce", x, function=function, axes=others, keep=keep) if others else x


@composite
def count_booleans(build: Builder, x: Value) -> Value:
    """Booleans as int64, ready to be summed. Any other tensor is left as it is."""
    return build("cast", x, dtype="int64") if x.dtype == bool else x


@composite_with(REARRANGEMENT)
def scalar_as_vector(build: Builder, x: Value) -> Value:
    """Any other tensor is left as it is."""
    return x if x.rank else build("reshape", x, shape=(1,))


@composite
def norm(build: Builder, x: Value, *, order: float, axes: Shape | None = None, keep: bool = False) -> Value:
    """The vector norm of the elements along `axes`. Order 0 counts those that are not zero."""

    def reduced(terms: Value, function: str = "sum") -> Value:
        return build("reduce", terms, function=function, axes=axes, keep=keep)

    if x.dtype == np.float16:  # Its squares overflow.
        wide = build("cast", x, dtype="float32")
        return build("cast_like", norm(build, wide, order=order, axes=axes, keep=keep), x)
    if order == 2:
        return build("sqrt", reduced(build("square", x)))
    sizes = build("abs", x)
    if order in (0, 1):
        return reduced(sizes if order else build("sign", sizes))
    if math.isinf(order):
        return reduced(sizes, "max" if order > 0 else "min")
    return build("pow_scalar", reduced(build("pow_scalar", sizes, scalar=order)), scalar=1 / order)


@composite
def variance(
    build: Builder, x: Value, *, axes: Shape | None = None, keep: bool = False, correction: int = 0
) -> Value:
    """The sum of squared deviations, divided by their number less `correction`."""
    squares = build("square", build("sub", x, build("reduce", x, function="mean", axes=axes, keep=True)))
    result = build("reduce", squares, function="mean", axes=axes, keep=keep)
    if not correction:
        return result
    count = math.prod(x.shape[axis] for axis in reduced_axes(axes, x.rank))
    return build(
        "mul_scalar", result, scalar=count / (count - correction) if count > correction else math.inf
    )


def _arg_reduce_type(
    x: TensorType, *, function: str, axis: int | None = None, keep: bool = False
) -> TensorType:
    result = _reduce_type(x, function=function, axes=None if axis is None else (axis,), keep=keep)
    if function not in ("max", "min") or not (x.size if axis is None else x.shape[axis]):
        raise ValueError("expected the max or min of at least one element")
    return TensorType(result.shape, np.dtype(np.int64))


@operator(_arg_reduce_type)
def arg_reduce(x: Array, *, function: str, axis: int | None = None, keep: bool = False) -> Array:
    """The position of the first `max` or `min` along `axis`, or else in the flattened tensor."""
    position: Callable[..., Any] = np.argmax if function == "max" else np.argmin
    return np.asarray(position(x, axis, keepdims=keep))


def _cumsum_type(x: TensorType, *, axis: int) -> TensorType:
    positive_axis(axis, x.rank)
    return x


@operator(_cumsum_type)
def cumsum(x: Array, *, axis: int) -> Array:
    return widened(x).cumsum(axis)


def _running(
    build: Builder, op: str, start: int, x: Value, axis: Value, exclusive: bool, reverse: bool
) -> Value:
    """An `exclusive` result leaves out the element at its own place."""
    along = positive_axis(np.ravel(contents(axis)).item(), x.rank)
    flipped = (along,) if reverse else ()
    x = build("flip", x, axes=flipped)
    if exclusive and x.shape[along]:
        x = build(
            "pad", x, pads=tuple((1, -1) if at == along else (0, 0) for at in range(x.rank)), value=start
        )
    return build("flip", build(op, x, axis=along), axes=flipped)


@composite
def cumsum_along(build: Builder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    return _running(build, "cumsum", 0, x, axis, exclusive, reverse)


@operator(_cumsum_type)
def cumprod(x: Array, *, axis: int) -> Array:
    return widened(x).cumprod(axis)


@composite
def cumprod_along(build: Builder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    return _running(build, "cumprod", 1, x, axis, exclusive, reverse)


@composite
def last_arg_reduce(build: Builder, x: Value, *, function: str, axis: int, keep: bool) -> Value:
    """As `arg_reduce`, with ties going to the last."""
    from_end = build("arg_reduce", build("flip", x, axes=(axis,)), function=function, axis=axis, keep=keep)
    return build("rsub_scalar", from_end, scalar=x.shape[axis] - 1)


@composite
def hardmax(build: Builder, x: Value, *, axis: int) -> Value:
    """1 at the first maximum of each line, and 0 elsewhere."""
    places = build("arange", count=x.shape[positive_axis(axis, x.rank)], dtype="int64")
    first = build("arg_reduce", x, function="max", axis=axis, keep=True)
    return build("cast_like", build("equal", build("along_axis", places, x, axis=axis), first), x)


@composite
def precise_log_softmax(build: Builder, x: Value, *, axis: int) -> Value:
    """Precise near 0 too, as ONNX requires: the peak's 1 stays out of the sum, which it would swamp."""

    def reduced(terms: Value, function: str = "sum") -> Value:
        return build("reduce", terms, function=function, axes=(axis,), keep=True)

    shifted = build("sub", x, reduced(x, "max"))
    powers = build("exp", shifted)
    peaks = build("floor", powers)
    others = build("add", reduced(build("sub", powers, peaks)), build("sub_scalar", reduced(peaks), scalar=1))
    return build("sub", shifted, build("log1p", others))
