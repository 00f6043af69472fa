"""The eltwise table: one row for each function of one tensor.

Front ends, predicates, kernels, tests and the docs all read these rows and keep no list of their own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.graph.values import Array


class Stage(NamedTuple):
    """One of oneDNN's eltwise algorithms, named without its prefix."""

    algorithm: str
    alpha: float = 0.0
    beta: float = 0.0


@dataclass(frozen=True)
class Eltwise:
    name: str
    reference: Callable[..., Array]
    """Takes the tensor, then the parameters by name."""
    onednn: Callable[..., Sequence[Stage]] | None = None
    """Takes the parameters by name. None where oneDNN has no such function."""
    mxnet: str = ""
    """Operator names, between spaces. `Activation:relu` is `Activation` with that `act_type`."""
    parameters: Mapping[str, float | None] = field(default_factory=dict)
    """Named as in MXNet, each with MXNet's default if it has one."""

    def stages(self, parameters: Mapping[str, Any]) -> Sequence[Stage]:
        return self.onednn(**parameters) if self.onednn else ()


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, np.zeros((), x.dtype)))


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-_softplus(-x)))


def _elu(x: Array, slope: float) -> Array:
    return np.where(x > 0, x, slope * np.expm1(x))


def _inverse(scalar: float) -> float:
    return 1 / scalar if scalar else math.copysign(math.inf, scalar)


_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_SCALAR: Mapping[str, float | None] = {"scalar": 1.0}

_ROWS = (
    Eltwise("relu", lambda x: np.maximum(x, 0), lambda: [Stage("relu")], "relu _npx_relu Activation:relu"),
    Eltwise(
        "leaky_relu",
        lambda x, slope: np.where(x > 0, x, slope * x),
        lambda slope: [Stage("relu", slope)],
        "LeakyReLU:leaky",
        {"slope": 0.25},
    ),
    Eltwise("elu", _elu, lambda slope: [Stage("elu", slope)], "LeakyReLU:elu", {"slope": 0.25}),
    Eltwise(
        "selu",
        lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA),
        lambda: [Stage("elu", _SELU_ALPHA), Stage("linear", _SELU_SCALE)],
        "LeakyReLU:selu",
    ),
    Eltwise(
        "gelu_erf",
        lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
        lambda: [Stage("gelu_erf")],
        "LeakyReLU:gelu LeakyReLU:gelu_erf",
    ),
    Eltwise(
        "gelu_tanh",
        lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
        lambda: [Stage("gelu_tanh")],
        "LeakyReLU:gelu_tanh",
    ),
    Eltwise("sigmoid", _sigmoid, lambda: [Stage("logistic")], "sigmoid _npx_sigmoid Activation:sigmoid"),
    Eltwise(
        "log_sigmoid",
        lambda x: -_softplus(-x),
        lambda: [Stage("soft_relu", -1)],
        "log_sigmoid _npx_log_sigmoid Activation:log_sigmoid",
    ),
    Eltwise("softrelu", _softplus, lambda: [Stage("soft_relu", 1)], "Activation:softrelu"),
    Eltwise("softsign", lambda x: x / (1 + np.abs(x)), None, "softsign Activation:softsign"),
    Eltwise("tanh", np.tanh, lambda: [Stage("tanh")], "tanh _npi_tanh Activation:tanh"),
    Eltwise(
        "mish", lambda x: x * np.tanh(_softplus(x)), lambda: [Stage("mish")], "mish _npx_mish Activation:mish"
    ),
    Eltwise(
        "hard_sigmoid",
        lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
        lambda alpha, beta: [Stage("hardsigmoid", alpha, beta)],
        "hard_sigmoid",
        {"alpha": 0.2, "beta": 0.5},
    ),
    Eltwise(
        "swish",
        lambda x, alpha: x * _sigmoid(alpha * x),
        lambda alpha: [Stage("swish", alpha)],
        "",
        {"alpha": 1.0},
    ),
    Eltwise(
        "hard_swish",
        lambda x, alpha, beta: x * np.clip(alpha * x + beta, 0, 1),
        lambda alpha, beta: [Stage("hardswish", alpha, beta)],
        parameters={"alpha": 1 / 6, "beta": 0.5},
    ),
    Eltwise("erf", _erf, None, "erf _npx_erf"),
    Eltwise("square", np.square, lambda: [Stage("square")], "square _npi_square"),
    Eltwise("sqrt", np.sqrt, lambda: [Stage("sqrt")], "sqrt _npi_sqrt"),
    Eltwise("abs", np.abs, lambda: [Stage("abs")], "abs _npi_absolute _npi_abs _npi_fabs"),
    Eltwise("exp", np.exp, lambda: [Stage("exp")], "exp _npi_exp"),
    Eltwise("log", np.log, lambda: [Stage("log")], "log _npi_log"),
    Eltwise("negative", np.negative, lambda: [Stage("linear", -1)], "negative _npi_negative"),
    Eltwise("reciprocal", lambda x: 1 / x, lambda: [Stage("pow", 1, -1)], "reciprocal _npi_reciprocal"),
    Eltwise(
        "clip",
        lambda x, a_min, a_max: np.where(x > a_max, a_max, np.where(x < a_min, a_min, x)),
        lambda a_min, a_max: [Stage("clip", a_min, a_max)] if a_min <= a_max else [],
        "clip _npi_clip",
        {"a_min": None, "a_max": None},
    ),
    Eltwise(
        "add_scalar",
        lambda x, scalar: x + scalar,
        lambda scalar: [Stage("linear", 1, scalar)],
        "_plus_scalar _PlusScalar _npi_add_scalar",
        _SCALAR,
    ),
    Eltwise(
        "sub_scalar",
        lambda x, scalar: x - scalar,
        lambda scalar: [Stage("linear", 1, -scalar)],
        "_minus_scalar _MinusScalar _npi_subtract_scalar",
        _SCALAR,
    ),
    Eltwise(
        "rsub_scalar",
        lambda x, scalar: scalar - x,
        lambda scalar: [Stage("linear", -1, scalar)],
        "_rminus_scalar _RMinusScalar _npi_rsubtract_scalar",
        _SCALAR,
    ),
    Eltwise(
        "mul_scalar",
        lambda x, scalar: x * scalar,
        lambda scalar: [Stage("linear", scalar)],
        "_mul_scalar _MulScalar _npi_multiply_scalar",
        _SCALAR,
    ),
    Eltwise(
        "div_scalar",
        lambda x, scalar: x / scalar,
        lambda scalar: [Stage("linear", _inverse(scalar))],
        "_div_scalar _DivScalar _npi_true_divide_scalar",
        _SCALAR,
    ),
    Eltwise(
        "rdiv_scalar",
        lambda x, scalar: scalar / x,
        lambda scalar: [Stage("pow", scalar, -1)],
        "_rdiv_scalar _RDivScalar _npi_rtrue_divide_scalar",
        _SCALAR,
    ),
    Eltwise(
        "pow_scalar",
        lambda x, scalar: np.power(x, scalar),
        lambda scalar: [Stage("pow", 1, scalar)],
        "_power_scalar _PowerScalar _npi_power_scalar",
        _SCALAR,
    ),
    Eltwise(
        "max_scalar",
        lambda x, scalar: np.maximum(x, scalar),
        lambda scalar: [Stage("clip", scalar, math.inf)],
        "_maximum_scalar _MaximumScalar _npi_maximum_scalar",
        _SCALAR,
    ),
    Eltwise(
        "min_scalar",
        lambda x, scalar: np.minimum(x, scalar),
        lambda scalar: [Stage("clip", -math.inf, scalar)],
        "_minimum_scalar _MinimumScalar _npi_minimum_scalar",
        _SCALAR,
    ),
)

ELTWISE = {row.name: row for row in _ROWS}
