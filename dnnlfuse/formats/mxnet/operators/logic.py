"""Comparisons, logic and `where`. The NumPy forms give booleans; the others give their operand's type."""

from __future__ import annotations

import numpy as np

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.arithmetic import scalar_operands
from dnnlfuse.formats.mxnet.operators.registry import Translate, translates
from dnnlfuse.graph import Builder, Value

# Each operator, with the stems of its legacy names and of its oldest ones.
_BINARY = {
    "equal": ("equal", "Equal"),
    "not_equal": ("not_equal", "Not_Equal"),
    "less": ("lesser", "Lesser"),
    "less_equal": ("lesser_equal", "Lesser_Equal"),
    "greater": ("greater", "Greater"),
    "greater_equal": ("greater_equal", "Greater_Equal"),
    "logical_and": ("logical_and", "Logical_And"),
    "logical_or": ("logical_or", "Logical_Or"),
    "logical_xor": ("logical_xor", "Logical_Xor"),
}


def _declare_binary(op: str, stem: str, oldest: str) -> None:
    @translates(f"_npi_{op}")
    def numpy_form(build: Builder, attrs: Attributes, lhs: Value, rhs: Value) -> Value:
        return build(op, lhs, rhs)

    @translates(f"_npi_{op}_scalar")
    def numpy_scalar_form(build: Builder, attrs: Attributes, data: Value) -> Value:
        return build(op, *scalar_operands(build, attrs, build("count_booleans", data)))

    @translates(f"_{stem} _{oldest} broadcast_{stem}" + " _npx_broadcast_greater" * (op == "greater"))
    def legacy_form(build: Builder, attrs: Attributes, lhs: Value, rhs: Value) -> Value:
        return build("cast_like", build(op, lhs, rhs), lhs)

    @translates(f"_{stem}_scalar _{oldest.replace('_', '')}Scalar")
    def legacy_scalar_form(build: Builder, attrs: Attributes, data: Value) -> Value:
        return legacy_form(build, attrs, *scalar_operands(build, attrs, data))


def _unary(op: str) -> Translate:
    return lambda build, attrs, data: build(op, data)


for _op, _stems in _BINARY.items():
    _declare_binary(_op, *_stems)
for _op in ("logical_not", "isnan", "isinf", "isposinf", "isneginf", "isfinite"):
    translates(f"_npi_{_op}")(_unary(_op))


@translates("logical_not")
def logical_not(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("cast_like", build("logical_not", data), data)


def filled(build: Builder, condition: Value, data: Value, value: float) -> Value:
    """`value` where the condition holds, and the data elsewhere."""
    return build("where", condition, build("number_like", data, value=value), data)


@translates("where")
def where(build: Builder, attrs: Attributes, condition: Value, x: Value, y: Value) -> Value:
    """A vector chooses whole rows."""
    return build("where", build("along_axis", condition, x, axis=0), x, y)


@translates("_npi_where")
def numpy_where(build: Builder, attrs: Attributes, condition: Value, x: Value, y: Value) -> Value:
    return build("where", condition, x, y)


@translates("_npi_where_lscalar")
def where_number_if_true(build: Builder, attrs: Attributes, condition: Value, x: Value) -> Value:
    return filled(build, condition, x, attrs.number("scalar", 0.0))


@translates("_npi_where_rscalar")
def where_number_if_false(build: Builder, attrs: Attributes, condition: Value, y: Value) -> Value:
    return build("where", condition, y, build("number_like", y, value=attrs.number("scalar", 0.0)))


@translates("_npi_where_scalar2")
def where_two_numbers(build: Builder, attrs: Attributes, condition: Value) -> Value:
    return build("where", condition, *(build.constant(attrs.number(key, 0.0), np.float32) for key in "xy"))


@translates("_npi_nan_to_num")
def nan_to_num(build: Builder, attrs: Attributes, data: Value) -> Value:
    attrs.ignore("copy")
    result = build("finite", data)
    for key in ("posinf", "neginf"):
        if key in attrs:
            result = filled(build, build(f"is{key}", data), result, attrs.number(key))
    return filled(build, build("isnan", data), result, attrs.number("nan", 0.0))


@translates("_npx_constraint_check")
def constraint_check(build: Builder, attrs: Attributes, data: Value) -> Value:
    """Gluon's distributions check their parameters with it."""
    return build("required", data, complaint=attrs.text("msg", "a constraint is violated"))
