"""Operators that make a tensor from a few numbers."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operands import configured
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value


@translates("ConstantOfShape")
def constant_of_shape(build: Builder, attrs: Attributes, shape: Value) -> Sequence[Value]:
    value = (
        build.constant(attrs.array("value").reshape(())) if "value" in attrs else build.constant(0, "float32")
    )
    return configured(build, "expand_with", value, shape=shape)


@translates("Range")
def range_(build: Builder, attrs: Attributes, start: Value, limit: Value, delta: Value) -> Value:
    if attrs.integer("stash_type", 1) != 1:
        raise NotImplementedError("only float32 is supported as its stash_type")
    return build("range", start, limit, delta)


@translates("EyeLike")
def eye_like(build: Builder, attrs: Attributes, x: Value) -> Value:
    ones = build("full_like", x, value=1, dtype=attrs.dtype("dtype") if "dtype" in attrs else None)
    return build(
        "triangle",
        build("checked", ones, role="input", shape=(None, None)),
        offset=attrs.integer("k", 0),
        part="only",
    )


@translates("Trilu")
def trilu(build: Builder, attrs: Attributes, x: Value, k: Value | None = None) -> Sequence[Value]:
    offset = build("reshape", k, shape=()) if k else 0
    return configured(
        build, "triangle", x, offset=offset, part="upper" if attrs.flag("upper", True) else "lower"
    )
