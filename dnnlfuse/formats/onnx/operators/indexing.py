"""Operators that pick or place elements by index."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operands import configured
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_COMBINATIONS = {"none": None} | {name: name for name in ("add", "mul", "max", "min", "mean")}


@translates("Gather")
def gather(build: Builder, attrs: Attributes, x: Value, indices: Value) -> Value:
    return build("gather_or_slice", x, indices, axis=attrs.integer("axis", 0))


@translates("GatherElements")
def gather_elements(build: Builder, attrs: Attributes, x: Value, indices: Value) -> Value:
    return build("gather_elements", x, indices, axis=attrs.integer("axis", 0))


@translates("GatherND")
def gather_nd(build: Builder, attrs: Attributes, x: Value, indices: Value) -> Value:
    return build("gather_nd", x, indices, batch_axes=attrs.integer("batch_dims", 0))


@translates("Scatter ScatterElements")
def scatter_elements(build: Builder, attrs: Attributes, x: Value, indices: Value, updates: Value) -> Value:
    combine = attrs.choice("reduction", _COMBINATIONS, "none")
    return build("scatter_elements", x, indices, updates, axis=attrs.integer("axis", 0), combine=combine)


@translates("ScatterND")
def scatter_nd(build: Builder, attrs: Attributes, x: Value, indices: Value, updates: Value) -> Value:
    return build("scatter_nd", x, indices, updates, combine=attrs.choice("reduction", _COMBINATIONS, "none"))


@translates("TensorScatter")
def tensor_scatter(
    build: Builder, attrs: Attributes, past_cache: Value, update: Value, write_indices: Value | None = None
) -> Value:
    wrap = attrs.choice("mode", {"linear": False, "circular": True}, "linear")
    return build("write_lines", past_cache, update, write_indices, axis=attrs.integer("axis", -2), wrap=wrap)


def whole_number(build: Builder, x: Value) -> Value:
    """Of a tensor with one element."""
    return build("reshape", build("cast", x, dtype="int64"), shape=())


@translates("OneHot")
def one_hot(
    build: Builder, attrs: Attributes, indices: Value, depth: Value, values: Value
) -> Sequence[Value]:
    indices, depth = build("cast", indices, dtype="int64"), whole_number(build, depth)
    if attrs.opset >= 11:
        from_end = build("less", indices, build.constant(0, "int64"))
        indices = build("where", from_end, build("add", indices, depth), indices)
    return configured(build, "one_hot", indices, values, depth=depth, axis=attrs.integer("axis", -1))


@translates("TopK")
def top_k(build: Builder, attrs: Attributes, x: Value, k: Value | None = None) -> Sequence[Value]:
    attrs.ignore("sorted")  # Without it, any order will do.
    count = whole_number(build, k) if k else attrs.integer("k")
    axis, largest = attrs.integer("axis", -1), attrs.flag("largest", True)
    return configured(build, "top_k", x, outputs=2, k=count, axis=axis, largest=largest)


@translates("ReverseSequence")
def reverse_sequence(build: Builder, attrs: Attributes, x: Value, sequence_lens: Value) -> Value:
    time_axis = attrs.integer("time_axis", 0)
    if {time_axis, attrs.integer("batch_axis", 1)} != {0, 1}:
        raise ValueError("time_axis and batch_axis must be 0 and 1, in either order")
    return build("reverse_sequences", x, sequence_lens, time_axis=time_axis, strict=True)
