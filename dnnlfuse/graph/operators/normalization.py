"""Normalisations and softmax."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph.operators.registry import expect_shape, operator, positive_axis, widened
from dnnlfuse.graph.values import Array, TensorType


def _batch_norm_type(x: TensorType, *statistics: TensorType | None, axis: int, epsilon: float) -> TensorType:
    channels = x.shape[positive_axis(axis, x.rank)]
    for role, statistic in zip(("gamma", "beta", "mean", "variance"), statistics, strict=True):
        expect_shape(role, statistic, [channels])
    return x


def batch_norm_as_affine(
    gamma: Array | None, beta: Array, mean: Array, variance: Array, epsilon: float
) -> tuple[Array, Array]:
    """The float64 scale and shift that a batch norm amounts to."""
    with np.errstate(all="ignore"):
        scale = (1.0 if gamma is None else gamma) / np.sqrt(variance.astype(np.float64) + epsilon)
        return scale, beta - mean * scale


@operator(_batch_norm_type)
def batch_norm(
    x: Array, gamma: Array | None, beta: Array, mean: Array, variance: Array, *, axis: int, epsilon: float
) -> Array:
    x = widened(x)
    scale, _ = batch_norm_as_affine(gamma, beta, mean, variance, epsilon)
    shape = (-1,) + (1,) * (x.ndim - 1 - axis % x.ndim)
    return np.asarray((x - mean.reshape(shape)) * scale.astype(x.dtype).reshape(shape) + beta.reshape(shape))


def _softmax_type(x: TensorType, *, axis: int) -> TensorType:
    positive_axis(axis, x.rank)
    return x


@operator(_softmax_type)
def softmax(x: Array, *, axis: int) -> Array:
    powers = np.exp(widened(x) - x.max(axis, keepdims=True))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


@operator(_softmax_type)
def log_softmax(x: Array, *, axis: int) -> Array:
    shifted = widened(x) - x.max(axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))
