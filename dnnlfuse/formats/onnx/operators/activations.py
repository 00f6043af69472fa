"""Functions of one tensor. Most are rows of the eltwise table."""

from __future__ import annotations

import numpy as np

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import Translate, translates
from dnnlfuse.graph import Builder, Value
from dnnlfuse.graph.eltwise import ELTWISE, SELU_ALPHA, SELU_SCALE, Eltwise

ROWS = {row.onnx: row for row in ELTWISE.values() if row.onnx}


def activated(row: Eltwise, build: Builder, attrs: Attributes, x: Value, *, prefix: str = "") -> Value:
    given = (attrs.number(prefix + key, default) for key, default in row.onnx_attributes.items())
    return build(row.name, x, **{**row.parameters, **dict(zip(row.parameters, given, strict=False))})


def _unary(row: Eltwise) -> Translate:
    return lambda build, attrs, x: activated(row, build, attrs, x)


for _name, _row in ROWS.items():
    translates(_name)(_unary(_row))


@translates("Selu")
def selu(build: Builder, attrs: Attributes, x: Value) -> Value:
    bent = build("elu", x, slope=attrs.number("alpha", SELU_ALPHA))
    return build("mul_scalar", bent, scalar=attrs.number("gamma", SELU_SCALE))


@translates("Gelu")
def gelu(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build(attrs.choice("approximate", {"none": "gelu_erf", "tanh": "gelu_tanh"}, "none"), x)


@translates("PRelu")
def prelu(build: Builder, attrs: Attributes, x: Value, slope: Value) -> Value:
    return build("prelu", x, slope)


@translates("Clip")
def clip(
    build: Builder, attrs: Attributes, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    """Where the bounds cross, the upper one wins."""
    if attrs.opset < 11:
        largest = float(np.finfo(np.float32).max)
        a_min, a_max = attrs.number("min", -largest), attrs.number("max", largest)
        return build("clip", x, a_min=min(a_min, a_max), a_max=a_max)
    match [bound.scalar() for bound in (low, high) if bound and bound.constant and bound.dtype.kind == "f"]:
        case [float(a_min), float(a_max)]:
            return build("clip", x, a_min=min(a_min, a_max), a_max=a_max)
    for op, bound in (("maximum", low), ("minimum", high)):
        x = build(op, x, build("reshape", bound, shape=())) if bound else x
    return build("identity", x)
