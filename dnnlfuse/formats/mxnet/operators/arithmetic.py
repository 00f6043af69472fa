"""Activations and element-by-element arithmetic."""

from __future__ import annotations

import functools
from collections import defaultdict

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import Translate, translates
from dnnlfuse.graph import Builder, Value
from dnnlfuse.graph.eltwise import ELTWISE, Eltwise

# Operator, then `act_type`, to the row that it selects.
_BY_ACT_TYPE: dict[str, dict[str, Eltwise]] = defaultdict(dict)

_BINARY = {
    "add": "elemwise_add _add _plus _Plus broadcast_add broadcast_plus _npi_add",
    "sub": "elemwise_sub _sub _minus _Minus broadcast_sub broadcast_minus _npi_subtract",
    "mul": "elemwise_mul _mul _Mul broadcast_mul _npi_multiply",
    "div": "elemwise_div _div _Div broadcast_div _npi_true_divide",
    "maximum": "_maximum _Maximum broadcast_maximum _npi_maximum",
    "minimum": "_minimum _Minimum broadcast_minimum _npi_minimum",
    "pow": "_power _Power broadcast_power _npi_power",
}


def _eltwise(row: Eltwise, build: Builder, attrs: Attributes, data: Value) -> Value:
    attrs.ignore("is_int")
    parameters = {
        name: attrs.number(name) if default is None else attrs.number(name, default)
        for name, default in row.parameters.items()
    }
    return build(row.name, data, **parameters)


def _binary(op: str) -> Translate:
    return lambda build, attrs, lhs, rhs: build(op, lhs, rhs)


for _row in ELTWISE.values():
    for _spelling in _row.mxnet.split():
        _operator, _, _act_type = _spelling.partition(":")
        if _act_type:
            _BY_ACT_TYPE[_operator][_act_type] = _row
        else:
            translates(_operator)(functools.partial(_eltwise, _row))
for _op, _spellings in _BINARY.items():
    translates(_spellings)(_binary(_op))


@translates("Activation _npx_activation")
def activation(build: Builder, attrs: Attributes, data: Value) -> Value:
    return _eltwise(attrs.choice("act_type", _BY_ACT_TYPE["Activation"]), build, attrs, data)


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
    return _eltwise(attrs.choice("act_type", _BY_ACT_TYPE["LeakyReLU"], "leaky"), build, attrs, data)


@translates("add_n ElementWiseSum _npx_add_n")
def add_n(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args")
    return functools.reduce(functools.partial(build, "add"), rest, first)


@translates("Cast cast amp_cast _npx_cast")
def cast(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("cast", data, dtype=attrs.dtype("dtype"))
