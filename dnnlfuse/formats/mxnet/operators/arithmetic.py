"""Activations and element-by-element arithmetic."""

from __future__ import annotations

import functools
import sys
from collections import defaultdict

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import Translate, translates
from dnnlfuse.graph import Builder, Value
from dnnlfuse.graph.eltwise import ELTWISE, Eltwise

# Operator, then `act_type`, to the row that it selects.
_BY_ACT_TYPE: dict[str, dict[str, Eltwise]] = defaultdict(dict)

_BINARY = {
    "add": "elemwise_add _add _plus _Plus broadcast_add broadcast_plus _npi_add _grad_add",
    "sub": "elemwise_sub _sub _minus _Minus broadcast_sub broadcast_minus _npi_subtract",
    "mul": "elemwise_mul _mul _Mul broadcast_mul _npi_multiply",
    "div": "elemwise_div _div _Div broadcast_div",
    "maximum": "_maximum _Maximum broadcast_maximum _npi_maximum",
    "minimum": "_minimum _Minimum broadcast_minimum _npi_minimum",
    "pow": "_power _Power broadcast_power _npi_power",
    "hypot": "_hypot _Hypot broadcast_hypot _npi_hypot",
    "floor_div": "_npi_floor_divide",
    "left_shift": "_npi_bitwise_left_shift",
    "right_shift": "_npi_bitwise_right_shift",
    **{op: f"_npi_{op}" for op in ("fmax", "fmin", "arctan2", "copysign", "logaddexp")},
    **{op: f"_npi_{op}" for op in ("bitwise_and", "bitwise_or", "bitwise_xor")},
}

# The spellings with a number on the right, then those with a number on the left.
_WITH_SCALAR = {
    "pow": ("", "_rpower_scalar _RPowerScalar _npi_rpower_scalar"),
    "hypot": ("_hypot_scalar _HypotScalar _npi_hypot_scalar", ""),
    "floor_div": ("_npi_floor_divide_scalar", "_npi_rfloor_divide_scalar"),
    "left_shift": ("_npi_bitwise_left_shift_scalar", "_npi_rbitwise_left_shift_scalar"),
    "right_shift": ("_npi_bitwise_right_shift_scalar", "_npi_rbitwise_right_shift_scalar"),
    **{op: (f"_npi_{op}_scalar", f"_npi_r{op}_scalar") for op in ("arctan2", "copysign")},
    **{op: (f"_npi_{op}_scalar", "") for op in ("fmax", "fmin", "logaddexp")},
    **{op: (f"_npi_{op}_scalar", "") for op in ("bitwise_and", "bitwise_or", "bitwise_xor")},
}

# From MXNet 2.0 on, the NumPy forms of these rows give float32 for integers.
_REAL_VALUED = {
    *("sqrt", "cbrt", "exp", "expm1", "log", "log2", "log10", "log1p", "degrees", "radians"),
    *(arc + name + h for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")),
}


def scalar_operands(build: Builder, attrs: Attributes, data: Value) -> tuple[Value, Value]:
    """The data and the node's number, in one type."""
    if not attrs.flag("is_int", True):
        data = build("as_float", data, dtype="float64")
    return data, build("number_like", data, value=attrs.number("scalar", 1.0))


def _promotion(row: Eltwise, spelling: str, attrs: Attributes) -> dict[str, str]:
    """The type in which integers are computed, if not their own."""
    is_int = "scalar" not in row.parameters or attrs.flag("is_int", True)
    is_real = spelling.startswith("_npi_") and row.name in _REAL_VALUED and attrs.version >= 20000
    if is_real or "true_divide" in spelling:
        return {"promote": "float32"}
    return {} if is_int else {"promote": "float64"}


def _eltwise(row: Eltwise, spelling: str, build: Builder, attrs: Attributes, data: Value) -> Value:
    parameters = {
        name: attrs.number(name) if default is None else attrs.number(name, default)
        for name, default in row.parameters.items()
    }
    return build(row.name, data, **parameters, **_promotion(row, spelling, attrs))


def _binary(op: str) -> Translate:
    return lambda build, attrs, lhs, rhs: build(op, lhs, rhs)


def _remainder(op: str) -> Translate:
    """MXNet's remainder by zero is zero."""

    def translate(build: Builder, attrs: Attributes, lhs: Value, rhs: Value) -> Value:
        result = build(op, lhs, rhs)
        return build("where", rhs, result, build("number_like", result, value=0))

    return translate


def _declare_scalar_forms(binary: Translate, on_right: str, on_left: str) -> None:
    def form(order: int) -> Translate:
        return lambda build, attrs, data: binary(build, attrs, *scalar_operands(build, attrs, data)[::order])

    translates(on_right)(form(1))
    translates(on_left)(form(-1))


for _row in ELTWISE.values():
    for _spelling in _row.mxnet.split():
        _operator, _, _act_type = _spelling.partition(":")
        if _act_type:
            _BY_ACT_TYPE[_operator][_act_type] = _row
        else:
            translates(_operator)(functools.partial(_eltwise, _row, _operator))
for _op, _spellings in _BINARY.items():
    translates(_spellings)(_binary(_op))
for _op, _forms in _WITH_SCALAR.items():
    _declare_scalar_forms(_binary(_op), *_forms)
translates("_mod _Mod broadcast_mod _npi_mod")(_remainder("mod"))
translates("_npi_fmod")(_remainder("fmod"))
_declare_scalar_forms(
    _remainder("mod"), "_mod_scalar _ModScalar _npi_mod_scalar", "_rmod_scalar _RModScalar _npi_rmod_scalar"
)
_declare_scalar_forms(_remainder("fmod"), "_npi_fmod_scalar", "_npi_rfmod_scalar")
translates("_npi_true_divide")(_binary("true_divide"))


@translates("_npi_bitwise_not")
def bitwise_not(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("bitwise_xor", data, build("number_like", data, value=-1))


@translates("_npi_around")
def around(build: Builder, attrs: Attributes, data: Value) -> Value:
    if not (decimals := attrs.integer("decimals", 0)):
        return build("round_half_even", data)
    if abs(decimals) > sys.float_info.max_10_exp:
        raise ValueError(f"it cannot round to {decimals} decimals")
    there, back = ("mul", "div") if decimals > 0 else ("div", "mul")
    x = build("as_float", data, dtype="float64")
    scale = build("number_like", x, value=10.0 ** abs(decimals))
    return build("cast_like", build(back, build("round_half_even", build(there, x, scale)), scale), data)


@translates("Activation _npx_activation")
def activation(build: Builder, attrs: Attributes, data: Value) -> Value:
    return _eltwise(attrs.choice("act_type", _BY_ACT_TYPE["Activation"]), "Activation", build, attrs, data)


@translates("LeakyReLU _npx_leaky_relu")
def leaky_relu(build: Builder, attrs: Attributes, data: Value, gamma: Value | None = None) -> Value:
    attrs.ignore("slope", "lower_bound", "upper_bound")  # Written for every mode, and used by few.
    match attrs.text("act_type", "leaky"):
        case "prelu":
            if gamma is None:
                raise ValueError("prelu needs a second input, its slopes")
            return build("prelu", data, build("along_axis", gamma, data, axis=1))
        case "rrelu":
            slope = (attrs.number("lower_bound", 0.125) + attrs.number("upper_bound", 0.334)) / 2
            return build("leaky_relu", data, slope=slope)
    return _eltwise(
        attrs.choice("act_type", _BY_ACT_TYPE["LeakyReLU"], "leaky"), "LeakyReLU", build, attrs, data
    )


@translates("add_n ElementWiseSum _npx_add_n")
def add_n(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args")
    return functools.reduce(functools.partial(build, "add"), rest, first)


@translates("Cast cast amp_cast _npx_cast")
def cast(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("cast", data, dtype=attrs.dtype("dtype"))
