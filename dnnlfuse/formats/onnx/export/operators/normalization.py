"""Normalisations and softmax."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes, writes_if_needed
from dnnlfuse.graph import Value
from dnnlfuse.sizes import larger


def _scale(out: Writer, gamma: Value | None, x: Value, axis: int) -> Operand:
    if gamma:
        return out.cast(gamma, x.dtype)
    return out.emit("Expand", out.constant(1, x.dtype), out.vector([x.shape[axis]]))


@writes("batch_norm")
def batch_norm(
    out: Writer,
    x: Value,
    gamma: Value | None,
    beta: Value,
    mean: Value,
    variance: Value,
    *,
    axis: int,
    epsilon: float,
) -> Operand:
    if x.rank == 1:
        row = out(
            "batch_norm",
            out("expand_dims", x, axes=(0,)),
            gamma,
            beta,
            mean,
            variance,
            axis=1,
            epsilon=epsilon,
        )
        return out("squeeze", row, axes=(0,))
    if axis % x.rank != 1:
        moved = out("swap_axes", x, axes=(1, axis))
        result = out("batch_norm", moved, gamma, beta, mean, variance, axis=1, epsilon=epsilon)
        return out("swap_axes", result, axes=(1, axis))
    operands = (gamma or out("full_like", beta, value=1), beta, mean, variance)
    return out.emit(
        "BatchNormalization", x, *(out.cast(part, x.dtype) for part in operands), epsilon=float(epsilon)
    )


@writes("layer_norm")
def layer_norm(
    out: Writer, x: Value, gamma: Value | None = None, beta: Value | None = None, *, epsilon: float
) -> str:
    shift = beta and out.cast(beta, x.dtype)
    return out.emit(
        "LayerNormalization", x, _scale(out, gamma, x, -1), shift, axis=-1, epsilon=float(epsilon)
    )


@writes("lrn")
def lrn(out: Writer, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> str:
    return out.emit("LRN", x, size=size, alpha=float(alpha), beta=float(beta), bias=float(bias))


@writes("softmax")
def softmax(out: Writer, x: Value, *, axis: int) -> str:
    return out.emit("Softmax", x, axis=axis)


@writes("log_softmax", "precise_log_softmax")
def log_softmax(out: Writer, x: Value, *, axis: int) -> str:
    return out.emit("LogSoftmax", x, axis=axis)


@writes("layer_norm_from")
def layer_norm_from(
    out: Writer, x: Value, gamma: Value, beta: Value | None, *, axis: int, epsilon: float
) -> str:
    gamma, beta = out.cast(gamma, x.dtype), beta and out.cast(beta, x.dtype)
    return out.emit("LayerNormalization", x, gamma, beta, axis=axis, epsilon=float(epsilon))


@writes("over_trailing_axes")
def over_trailing_axes(out: Writer, x: Value, *, op: str, axis: int) -> Value:
    if axis % x.rank == x.rank - 1:
        return out(op, x, axis=-1)
    return out("reshape_like", out(op, out("flatten", x, axis=axis), axis=1), x)


@writes_if_needed("channel_groups")
def channel_groups(out: Writer, x: Value, *, groups: int) -> Value:
    return out("reshape", x, shape=(x.shape[0], groups, math.prod(x.shape[1:]) // groups))


@writes("group_norm")
def group_norm(
    out: Writer, x: Value, gamma: Value, beta: Value, *, epsilon: float, groups: int | None = None
) -> Operand:
    gamma, beta = out.cast(gamma, x.dtype), out.cast(beta, x.dtype)
    if groups is None and x.rank > 2 and x.dtype != np.float64:
        return out.emit("InstanceNormalization", x, gamma, beta, epsilon=float(epsilon))

    def in_parts(value: Value, count: int) -> Value:
        return out("reshape", value, shape=(x.shape[0], count, math.prod(x.shape[1:]) // larger(count, 1)))

    result = out("layer_norm", in_parts(x, groups or x.shape[1]), epsilon=epsilon)
    for op, vector in (("mul", gamma), ("add", beta)):  # Each has a value for a channel, or for a group.
        result = out(op, in_parts(result, vector.shape[0]), out("expand_dims", vector, axes=(1,)))
    return out("reshape_like", result, x)
