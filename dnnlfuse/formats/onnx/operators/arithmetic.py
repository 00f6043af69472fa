"""Element-by-element arithmetic, comparison, logic and casts."""

from __future__ import annotations

import functools

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_UNARY = {"Not": "logical_not", "IsNaN": "isnan"}

_BINARY = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Equal", "Less", "Greater")},
    **{f"{name}OrEqual": f"{name.lower()}_equal" for name in ("Less", "Greater")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
}

_VARIADIC = {"Sum": "add", "Max": "maximum", "Min": "minimum"}


def _unary(op: str, build: Builder, attrs: Attributes, x: Value) -> Value:
    return build(op, x)


def _binary(op: str, build: Builder, attrs: Attributes, a: Value, b: Value) -> Value:
    return build(op, a, b)


def _variadic(op: str, build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    return functools.reduce(functools.partial(build, op), rest, first) if rest else build("identity", first)


for _translate, _table in ((_unary, _UNARY), (_binary, _BINARY), (_variadic, _VARIADIC)):
    for _name, _op in _table.items():
        translates(_name)(functools.partial(_translate, _op))


@translates("Mean")
def mean(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    return build("div_scalar", _variadic("add", build, attrs, first, *rest), scalar=1 + len(rest))


@translates("Pow")
def power(build: Builder, attrs: Attributes, x: Value, exponent: Value) -> Value:
    """The result has the type of `x`, whatever the exponent's."""
    scalar = exponent.scalar()
    if scalar is not None and not exponent.rank and scalar.is_integer() and scalar >= 0:
        return build("pow_scalar", x, scalar=scalar)
    return build("power_in_base_type", x, exponent)


@translates("Mod")
def mod(build: Builder, attrs: Attributes, a: Value, b: Value) -> Value:
    return build("fmod" if attrs.flag("fmod") else "mod", a, b)


@translates("BitShift")
def bit_shift(build: Builder, attrs: Attributes, x: Value, places: Value) -> Value:
    return build(attrs.choice("direction", {"LEFT": "left_shift", "RIGHT": "right_shift"}), x, places)


@translates("BitwiseNot")
def bitwise_not(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("bitwise_xor", x, build("number_like", x, value=-1))


@translates("IsInf")
def is_inf(build: Builder, attrs: Attributes, x: Value) -> Value:
    negative, positive = attrs.flag("detect_negative", True), attrs.flag("detect_positive", True)
    if not (negative or positive):
        return build("full_like", x, value=0, dtype="bool")
    return build("isinf" if negative and positive else "isneginf" if negative else "isposinf", x)


@translates("Where")
def where(build: Builder, attrs: Attributes, condition: Value, x: Value, y: Value) -> Value:
    return build("where", condition, x, y)


@translates("Cast")
def cast(build: Builder, attrs: Attributes, x: Value) -> Value:
    attrs.ignore("saturate", "round_mode")  # They concern float8 only.
    return build("cast", x, dtype=attrs.dtype("to"))


@translates("CastLike")
def cast_like(build: Builder, attrs: Attributes, x: Value, model: Value) -> Value:
    attrs.ignore("saturate", "round_mode")
    return build("cast_like", x, model)


@translates("BitCast")
def bit_cast(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("same_bits", x, dtype=attrs.dtype("to"))
