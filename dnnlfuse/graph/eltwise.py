"""The eltwise table: one row for each function of one tensor.

Front ends, predicates, kernels, tests and the docs all read these rows and keep no list of their own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.graph import formulas, special_functions
from dnnlfuse.graph.traits import Traits, all_operands, always
from dnnlfuse.graph.values import Array


class Stage(NamedTuple):
    """An eltwise algorithm, under oneDNN's name without its prefix. The C kernels use the same names."""

    algorithm: str
    alpha: float = 0.0
    beta: float = 0.0


# oneDNN's eltwise primitive takes no post-ops, so a chain that a row leads runs as a product with 1.
_TRAITS = Traits(
    keeps_shape=True, separable=always, pixelwise=always, onednn="binary", carries="anything", link="eltwise"
)
_HOMOGENEOUS = replace(_TRAITS, homogeneous_in=all_operands)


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
    onnx: str = ""
    """The operator's name."""
    onnx_attributes: Mapping[str, float] = field(default_factory=dict)
    """ONNX's names and defaults, in the order of `parameters`. Without them, those keep their defaults."""
    traits: Traits = _TRAITS

    def stages(self, attrs: Mapping[str, Any]) -> Sequence[Stage]:
        return self.onednn(**{name: attrs[name] for name in self.parameters}) if self.onednn else ()


SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_SCALAR: Mapping[str, float | None] = {"scalar": 1.0}

_ROWS = (
    Eltwise(
        "relu",
        lambda x: np.maximum(x, 0),
        lambda: [Stage("relu")],
        "relu _npx_relu Activation:relu",
        onnx="Relu",
        traits=replace(_HOMOGENEOUS, codes="rescaled"),
    ),
    Eltwise(
        "leaky_relu",
        lambda x, slope: np.where(x > 0, x, slope * x),
        lambda slope: [Stage("relu", slope)],
        "LeakyReLU:leaky",
        {"slope": 0.25},
        onnx="LeakyRelu",
        onnx_attributes={"alpha": 0.01},
        traits=_HOMOGENEOUS,
    ),
    Eltwise(
        "elu",
        formulas.elu,
        lambda slope: [Stage("elu", slope)],
        "LeakyReLU:elu",
        {"slope": 0.25},
        onnx="Elu",
        onnx_attributes={"alpha": 1.0},
    ),
    Eltwise(
        "selu",
        lambda x: SELU_SCALE * formulas.elu(x, SELU_ALPHA),
        lambda: [Stage("elu", SELU_ALPHA), Stage("linear", SELU_SCALE)],
        "LeakyReLU:selu",
    ),
    Eltwise(
        "gelu_erf",
        lambda x: 0.5 * x * (1 + special_functions.erf(x / math.sqrt(2))),
        lambda: [Stage("gelu_erf")],
        "LeakyReLU:gelu LeakyReLU:gelu_erf",
    ),
    Eltwise(
        "gelu_tanh",
        lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
        lambda: [Stage("gelu_tanh")],
        "LeakyReLU:gelu_tanh",
    ),
    Eltwise(
        "sigmoid",
        formulas.sigmoid,
        lambda: [Stage("logistic")],
        "sigmoid _npx_sigmoid Activation:sigmoid",
        onnx="Sigmoid",
    ),
    Eltwise(
        "log_sigmoid",
        lambda x: -formulas.softplus(-x),
        lambda: [Stage("soft_relu", -1)],
        "log_sigmoid _npx_log_sigmoid Activation:log_sigmoid",
    ),
    Eltwise(
        "softrelu", formulas.softplus, lambda: [Stage("soft_relu", 1)], "Activation:softrelu", onnx="Softplus"
    ),
    Eltwise(
        "softsign",
        lambda x: x / (1 + np.abs(x)),
        None,
        "softsign _npx_softsign Activation:softsign",
        onnx="Softsign",
    ),
    Eltwise("tanh", np.tanh, lambda: [Stage("tanh")], "tanh _npi_tanh Activation:tanh", onnx="Tanh"),
    Eltwise(
        "mish",
        lambda x: x * np.tanh(formulas.softplus(x)),
        lambda: [Stage("mish")],
        "mish _npx_mish Activation:mish",
        onnx="Mish",
    ),
    Eltwise(
        "hard_sigmoid",
        lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
        lambda alpha, beta: [Stage("hardsigmoid", alpha, beta)],
        "hard_sigmoid",
        {"alpha": 0.2, "beta": 0.5},
        onnx="HardSigmoid",
        onnx_attributes={"alpha": 0.2, "beta": 0.5},
    ),
    Eltwise(
        "swish",
        lambda x, alpha: x * formulas.sigmoid(alpha * x),
        lambda alpha: [Stage("swish", alpha)],
        "",
        {"alpha": 1.0},
        onnx="Swish",
        onnx_attributes={"alpha": 1.0},
    ),
    Eltwise(
        "hard_swish",
        lambda x, alpha, beta: x * np.clip(alpha * x + beta, 0, 1),
        lambda alpha, beta: [Stage("hardswish", alpha, beta)],
        parameters={"alpha": 1 / 6, "beta": 0.5},
        onnx="HardSwish",
    ),
    Eltwise("erf", special_functions.erf, None, "erf _npx_erf", onnx="Erf"),
    Eltwise("square", np.square, lambda: [Stage("square")], "square _npi_square"),
    Eltwise("sqrt", np.sqrt, lambda: [Stage("sqrt")], "sqrt _npi_sqrt", onnx="Sqrt"),
    Eltwise(
        "abs",
        np.abs,
        lambda: [Stage("abs")],
        "abs _npi_absolute _npi_abs _npi_fabs",
        onnx="Abs",
        traits=_HOMOGENEOUS,
    ),
    Eltwise("exp", np.exp, lambda: [Stage("exp")], "exp _npi_exp", onnx="Exp"),
    Eltwise("log", np.log, lambda: [Stage("log")], "log _npi_log", onnx="Log"),
    Eltwise("negative", np.negative, lambda: [Stage("linear", -1)], "negative _npi_negative", onnx="Neg"),
    Eltwise(
        "reciprocal",
        lambda x: 1 / x,
        lambda: [Stage("pow", 1, -1)],
        "reciprocal _npi_reciprocal",
        onnx="Reciprocal",
    ),
    Eltwise("rsqrt", lambda x: 1 / np.sqrt(x), lambda: [Stage("sqrt"), Stage("pow", 1, -1)], "rsqrt"),
    Eltwise("log2", np.log2, lambda: [Stage("log"), Stage("linear", 1 / math.log(2))], "log2 _npi_log2"),
    Eltwise("log10", np.log10, lambda: [Stage("log"), Stage("linear", 1 / math.log(10))], "log10 _npi_log10"),
    Eltwise("degrees", np.degrees, lambda: [Stage("linear", 180 / math.pi)], "degrees _npi_degrees"),
    Eltwise("radians", np.radians, lambda: [Stage("linear", math.pi / 180)], "radians _npi_radians"),
    Eltwise("log1p", np.log1p, None, "log1p _npi_log1p", onnx="Log1p"),
    Eltwise("expm1", np.expm1, None, "expm1 _npi_expm1", onnx="Expm1"),
    Eltwise("cbrt", np.cbrt, None, "cbrt _npi_cbrt"),
    Eltwise("sin", np.sin, None, "sin _npi_sin", onnx="Sin"),
    Eltwise("cos", np.cos, None, "cos _npi_cos", onnx="Cos"),
    Eltwise("tan", np.tan, None, "tan _npi_tan", onnx="Tan"),
    Eltwise("arcsin", np.arcsin, None, "arcsin _npi_arcsin", onnx="Asin"),
    Eltwise("arccos", np.arccos, None, "arccos _npi_arccos", onnx="Acos"),
    Eltwise("arctan", np.arctan, None, "arctan _npi_arctan", onnx="Atan"),
    Eltwise("sinh", np.sinh, None, "sinh _npi_sinh", onnx="Sinh"),
    Eltwise("cosh", np.cosh, None, "cosh _npi_cosh", onnx="Cosh"),
    Eltwise("arcsinh", np.arcsinh, None, "arcsinh _npi_arcsinh", onnx="Asinh"),
    Eltwise("arccosh", np.arccosh, None, "arccosh _npi_arccosh", onnx="Acosh"),
    Eltwise("arctanh", np.arctanh, None, "arctanh _npi_arctanh", onnx="Atanh"),
    Eltwise("floor", np.floor, None, "floor _npi_floor", onnx="Floor"),
    Eltwise("ceil", np.ceil, None, "ceil _npi_ceil", onnx="Ceil"),
    Eltwise("trunc", np.trunc, None, "trunc fix _npi_trunc _npi_fix"),
    Eltwise("round_half_even", np.rint, onnx="Round"),
    Eltwise("round_half_away", formulas.round_half_away, None, "round _contrib_round_ste _npx_round_ste"),
    Eltwise("round_half_down", formulas.round_half_down, None, "rint _npi_rint"),
    Eltwise("sign", np.sign, None, "sign _npi_sign _contrib_sign_ste _npx_sign_ste", onnx="Sign"),
    Eltwise("rcbrt", lambda x: 1 / np.cbrt(x), None, "rcbrt"),
    Eltwise("erfinv", special_functions.erfinv, None, "erfinv _npx_erfinv"),
    Eltwise("gamma", special_functions.gamma, None, "gamma _npx_gamma"),
    Eltwise("log_gamma", special_functions.log_gamma, None, "gammaln _npx_gammaln"),
    Eltwise("digamma", special_functions.digamma, None, "digamma _npx_digamma"),
    Eltwise("smooth_l1", formulas.smooth_l1, None, "smooth_l1 _npx_smooth_l1", _SCALAR),
    Eltwise(
        "quadratic",
        lambda x, a, b, c: (a * x + b) * x + c,
        None,
        "_contrib_quadratic",
        dict.fromkeys("abc", 0.0),
    ),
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
        lambda scalar: [Stage("linear", formulas.inverse(scalar))],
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
