"""The formulas of the eltwise table that are too long for a row."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph.values import Array


def softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, np.zeros((), x.dtype)))


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-softplus(-x)))


def elu(x: Array, slope: float) -> Array:
    return np.where(x > 0, x, slope * np.expm1(x))


def smooth_l1(x: Array, scalar: float) -> Array:
    """A parabola within 1 / scalar² of zero, and straight lines beyond."""
    knee = inverse(scalar * scalar)
    return np.where(np.abs(x) > knee, np.abs(x) - knee / 2, x * x / (2 * knee))


def round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def round_half_down(x: Array) -> Array:
    below, above = np.floor(x), np.ceil(x)
    return np.where(x - below <= above - x, below, above)


def inverse(scalar: float) -> float:
    return 1 / scalar if scalar else math.copysign(math.inf, scalar)
