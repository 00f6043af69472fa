"""Operators that pick or place elements by index."""

from __future__ import annotations

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_COMBINATIONS = {"none": None} | {name: name for name in ("add", "mul", "max", "min")}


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
