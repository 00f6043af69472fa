"""Operators whose meaning changed by opset 7. Each has its old meaning here, or is refused."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import TRANSLATORS, Translate
from dnnlfuse.formats.onnx.tensors import dtype_of
from dnnlfuse.formats.translators import Translator
from dnnlfuse.graph import Builder, Value

_FIRST_MODERN_OPSET = 7

# Each operator's old translation, and the opset that ended it.
_OLD: dict[str, tuple[Translator, int]] = {}


def translator_for(op: str, attrs: Attributes) -> Translator:
    if attrs.opset < _FIRST_MODERN_OPSET:
        attrs.ignore("consumed_inputs", "output_sequence")  # Hints about memory.
    return _OLD[op][0] if op in _OLD and attrs.opset < _OLD[op][1] else TRANSLATORS[op]


def _before(opset: int, op: str) -> Callable[[Translate], Translate]:
    def declare(function: Translate) -> Translate:
        _OLD[op] = Translator(function), opset
        return function

    return declare


def _binary(op: str, build: Builder, attrs: Attributes, a: Value, b: Value) -> Sequence[Value]:
    """Without an axis, the last axes match, as they do today."""
    attrs.ignore("broadcast", "axis")
    if attrs.flag("broadcast") and "axis" in attrs:
        b = build("starting_at_axis", b, a, axis=attrs.integer("axis"))
    return TRANSLATORS[op](build, attrs, [a, b])


for _op in ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Less", "Greater"):
    _before(7, _op)(functools.partial(_binary, _op))


def _in_test_mode(op: str, build: Builder, attrs: Attributes, *inputs: Value) -> Sequence[Value]:
    if not attrs.flag("is_test") and not (op == "Dropout" and attrs.number("ratio", 0.5) == 0):
        raise NotImplementedError(f"in opset {attrs.opset} it is in training mode unless it has is_test=1")
    return TRANSLATORS[op](build, attrs, inputs)


for _op in ("BatchNormalization", "Dropout"):
    _before(7, _op)(functools.partial(_in_test_mode, _op))


def _refuse(build: Builder, attrs: Attributes, *inputs: Value) -> Value:
    raise NotImplementedError(f"its meaning in opset {attrs.opset} is unclear; export for a later opset")


_before(2, "Pad")(_refuse)
_before(6, "Tile")(_refuse)


@_before(7, "PRelu")
def _prelu(build: Builder, attrs: Attributes, x: Value, slope: Value) -> Value:
    """A vector has a slope for each channel."""
    return build("prelu", x, build("starting_at_axis", slope, x, axis=1))


@_before(6, "Cast")
def _cast(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("cast", x, dtype=dtype_of(TensorProto.DataType.Value(attrs.text("to").upper())).name)


@_before(4, "Concat")
def _concat(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    return build("concat", first, *rest, axis=attrs.integer("axis", 1))


@_before(6, "Selu")
def _selu(build: Builder, attrs: Attributes, x: Value) -> Value:
    bent = build("elu", x, slope=attrs.number("alpha", 1.6732))
    return build("mul_scalar", bent, scalar=attrs.number("gamma", 1.0507))


@_before(7, "Upsample")
def _upsample(build: Builder, attrs: Attributes, x: Value) -> Sequence[Value]:
    if "scales" in attrs:  # Exporters wrote the later form under this opset too.
        return TRANSLATORS["Upsample"](build, attrs, [x])
    scales = build.constant([1, 1, attrs.number("height_scale"), attrs.number("width_scale")], np.float32)
    return TRANSLATORS["Upsample"](build, attrs, [x, scales])
