"""Normalisations and softmax."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.reductions import reduce
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite_with, expect_shape, operator, widened
from dnnlfuse.graph.traits import Traits, always, has_batch_of_rows, spares_batch_axis
from dnnlfuse.graph.values import Array, TensorType, Value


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


_BATCH_NORM = Traits(
    parameters="weights",
    keeps_shape=True,
    separable=spares_batch_axis,
    pixelwise=lambda node: node.attrs["axis"] % node.output.rank == 1,
    onednn="batch_normalization",
    carries="relu",
    link="batch_norm",
)


@operator(_batch_norm_type, _BATCH_NORM)
def batch_norm(
    x: Array, gamma: Array | None, beta: Array, mean: Array, variance: Array, *, axis: int, epsilon: float
) -> Array:
    x = widened(x)
    scale, _ = batch_norm_as_affine(gamma, beta, mean, variance, epsilon)
    shape = (-1,) + (1,) * (x.ndim - 1 - axis % x.ndim)
    return np.asarray((x - mean.reshape(shape)) * scale.astype(x.dtype).reshape(shape) + beta.reshape(shape))


@composite_with(Traits(parameters="weights", keeps_shape=True))
def batch_norm_of_one_channel(build: Builder, x: Value, *statistics: Value, **attrs: Any) -> Value:
    """A vector is a batch of single numbers."""
    data = reshaped(build, x, (*x.shape, 1)) if x.rank == 1 else x
    return reshaped(build, build("batch_norm", data, *statistics, **attrs), x.shape)


def _below_largest(x: Array, axis: int) -> Array:
    return np.asarray(widened(x) - x.max(axis, keepdims=True)) if x.size else x


def _softmax_type(x: TensorType, *, axis: int) -> TensorType:
    positive_axis(axis, x.rank)
    return x


@operator(_softmax_type, Traits(separable=spares_batch_axis))
def softmax(x: Array, *, axis: int) -> Array:
    powers = np.exp(_below_largest(x, axis))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


@operator(_softmax_type, Traits(separable=spares_batch_axis))
def log_softmax(x: Array, *, axis: int) -> Array:
    shifted = _below_largest(x, axis)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def _layer_norm_type(
    x: TensorType, gamma: TensorType | None = None, beta: TensorType | None = None, *, epsilon: float
) -> TensorType:
    positive_axis(-1, x.rank)
    expect_shape("gamma", gamma, x.shape[-1:])
    expect_shape("beta", beta, x.shape[-1:])
    return x


def row_means(x: Array) -> Array:
    """Unlike NumPy's mean, it does not warn of empty rows."""
    return reduce(x, function="mean", axes=(-1,), keep=True)


@operator(_layer_norm_type, Traits(parameters="weights", separable=has_batch_of_rows))
def layer_norm(x: Array, gamma: Array | None = None, beta: Array | None = None, *, epsilon: float) -> Array:
    """Over the last axis."""
    centred = widened(x) - row_means(x)
    result: Array = centred / np.sqrt(row_means(np.square(centred)) + epsilon)
    result = result if gamma is None else result * gamma
    return result if beta is None else result + beta


def _lrn_type(x: TensorType, *, size: int, alpha: float, beta: float, bias: float) -> TensorType:
    if x.rank < 2 or size < 1:
        raise ValueError("expected data with a channel axis, and a positive window size")
    return x


@operator(_lrn_type, Traits(separable=always))
def lrn(x: Array, *, size: int, alpha: float, beta: float, bias: float) -> Array:
    """x / (bias + alpha / size * the sum of squares over `size` neighbouring channels) ** beta."""
    squares, channels = np.square(widened(x)), x.shape[1]
    total = np.zeros_like(squares)
    for shift in range(max(-((size - 1) // 2), 1 - channels), min(size // 2 + 1, channels)):
        total[:, max(-shift, 0) : channels - max(shift, 0)] += squares[
            :, max(shift, 0) : channels + min(shift, 0)
        ]
    return np.asarray(x / (bias + alpha / size * total) ** beta)
