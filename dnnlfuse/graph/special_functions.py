"""The special functions that NumPy lacks, vectorised."""

from __future__ import annotations

import functools
import math

import numpy as np

from dnnlfuse.graph.values import Array

_ERF_LIMIT = 6  # From here on erf is 1, even in float64.
_ERF_STEPS = 256  # Points of the table in each unit.
_SHIFT = 12  # From here on the asymptotic series reach the accuracy of float64.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}


@functools.cache
def _erf_series(dtype: str) -> Array:
    """Taylor coefficients, highest first, around each point of a grid."""
    grid = np.arange(_ERF_LIMIT * _ERF_STEPS + 1) / _ERF_STEPS
    slope = 2 / math.sqrt(math.pi) * np.exp(-grid * grid)
    terms = [np.array([math.erf(point) for point in grid])]
    for order in range(5 if dtype == "float64" else 3):
        hermite = np.polynomial.Hermite.basis(order)(-grid)
        terms.append(slope * hermite / math.factorial(order + 1))
    return np.array(terms[::-1], dtype)


def erf(x: Array) -> Array:
    x = x.astype(np.result_type(x.dtype, np.float32), copy=False)
    size = np.minimum(np.abs(x), _ERF_LIMIT, dtype=x.dtype)
    nearest = np.rint(np.fmin(size, _ERF_LIMIT) * _ERF_STEPS)
    offset, index = size - nearest / _ERF_STEPS, nearest.astype(np.intp)
    highest, *others = _erf_series(x.dtype.name)
    result = highest.take(index)
    for coefficients in others:
        result *= offset
        result += coefficients.take(index)
    return np.asarray(np.copysign(result, x))


def erfinv(x: Array) -> Array:
    """Newton's method, from Winitzki's estimate."""
    x = x.astype(np.float64)
    logarithm = np.log1p(-x * x) / 0.147
    middle = 2 / (math.pi * 0.147) + 0.147 * logarithm / 2
    root = np.copysign(np.sqrt(np.sqrt(middle * middle - logarithm) - middle), x)
    for _ in range(4):
        root = root - (erf(root) - x) * math.sqrt(math.pi) / 2 * np.exp(root * root)
    return np.where(np.abs(x) == 1, x * math.inf, root)


def _reflected(x: Array) -> tuple[Array, Array]:
    """1 - x where x is negative; and pi times the offset from a whole number, which is exact at the poles."""
    x = x.astype(np.float64)
    return np.where(x < 0, 1 - x, x), math.pi * (x - np.rint(x))


def log_gamma(x: Array) -> Array:
    """Of the absolute value: Stirling's series further to the right, and the recurrence back from there."""
    positive, angle = _reflected(x)
    far = positive + _SHIFT
    result = (far - 0.5) * np.log(far) - far + math.log(2 * math.pi) / 2
    result += sum(number / (order * (order - 1)) * far ** (1 - order) for order, number in _BERNOULLI.items())
    result -= sum(np.log(positive + step) for step in range(_SHIFT))
    result = np.where(x < 0, np.log(math.pi / np.abs(np.sin(angle))) - result, result)
    return np.where(np.isinf(x), math.inf, np.where((x == 1) | (x == 2), 0, result))


def gamma(x: Array) -> Array:
    sign = np.where(x == np.floor(x), math.nan, 1 - 2 * (np.floor(x) % 2))
    return np.asarray(np.where(x < 0, sign, np.copysign(1, x)) * np.exp(log_gamma(x)))


def digamma(x: Array) -> Array:
    """The derivative of `log_gamma`, term by term."""
    positive, angle = _reflected(x)
    far = positive + _SHIFT
    result = np.log(far) - 0.5 / far
    result -= sum(number / order * far**-order for order, number in _BERNOULLI.items())
    result -= sum(1 / (positive + step) for step in range(_SHIFT))
    result = np.where(x < 0, result - math.pi / np.tan(angle), result)
    return np.asarray(np.where((x <= 0) & (x == np.floor(x)), np.inf, result))  # MXNet's sign at a pole.
