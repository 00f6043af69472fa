"""Operators whose results' sizes depend on their data."""

from __future__ import annotations

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value


def _axis_or_flat(build: Builder, attrs: Attributes, x: Value) -> tuple[Value, int]:
    return (x, attrs.integer("axis")) if "axis" in attrs else (build("reshape", x, shape=(-1,)), 0)


def _true_positions(build: Builder, x: Value) -> Value:
    return build("leading", *build.add("true_positions", [x], {}, 2), axis=0)


@translates("NonZero")
def non_zero(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("unravel", _true_positions(build, x), build("shape_of", x))


@translates("Compress")
def compress(build: Builder, attrs: Attributes, x: Value, condition: Value) -> Value:
    x, axis = _axis_or_flat(build, attrs, x)
    condition = build("checked", condition, role="condition", shape=(None,))
    return build("gather", x, _true_positions(build, condition), axis=axis)


@translates("Unique")
def unique(build: Builder, attrs: Attributes, x: Value) -> list[Value]:
    x, axis = _axis_or_flat(build, attrs, x)
    settings = {"axis": axis, "ascending": attrs.flag("sorted", True)}
    firsts, inverse, counts, found = build.add("distinct_slices", [x], settings, 4)
    firsts, counts = (build("leading", padded, found, axis=0) for padded in (firsts, counts))
    return [build("gather", x, firsts, axis=axis), firsts, inverse, counts]
