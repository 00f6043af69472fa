"""Operators that draw random numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value
from dnnlfuse.graph.operators.sampling import Stream

# Each distribution's attributes, with their defaults.
_PARAMETERS = {"Normal": {"mean": 0.0, "scale": 1.0}, "Uniform": {"low": 0.0, "high": 1.0}}

SAMPLERS = frozenset(
    ["Bernoulli", "Multinomial", *(f"Random{name}{like}" for name in _PARAMETERS for like in ("", "Like"))]
)
"""A function that is registered under one of these names takes the operator's place."""


def _stream(attrs: Attributes) -> Stream | None:
    if "seed" not in attrs:
        return None
    if not math.isfinite(seed := attrs.number("seed")):
        raise ValueError(f"its seed is {seed}")
    return seed, attrs.serial


def _parameters(name: str, build: Builder, attrs: Attributes) -> list[Value]:
    return [build.constant(attrs.number(*entry), "float32") for entry in _PARAMETERS[name].items()]


def _random(name: str, build: Builder, attrs: Attributes) -> Value:
    return build(
        "draw",
        *_parameters(name, build, attrs),
        distribution=name.lower(),
        shape=attrs.integers("shape"),
        dtype=attrs.dtype_or("dtype", "float32"),
        stream=_stream(attrs),
    )


def _like(build: Builder, attrs: Attributes, distribution: str, x: Value, *parameters: Value) -> Value:
    dtype = attrs.dtype_or("dtype", None)
    return build("draw_like", x, *parameters, distribution=distribution, dtype=dtype, stream=_stream(attrs))


def _random_like(name: str, build: Builder, attrs: Attributes, x: Value) -> Value:
    return _like(build, attrs, name.lower(), x, *_parameters(name, build, attrs))


for _name in _PARAMETERS:
    translates(f"Random{_name}")(functools.partial(_random, _name))
    translates(f"Random{_name}Like")(functools.partial(_random_like, _name))


@translates("Bernoulli")
def bernoulli(build: Builder, attrs: Attributes, chances: Value) -> Value:
    """As the standard's text says. Its body gives 0 with these chances, and not 1."""
    return _like(build, attrs, "bernoulli", chances, chances)


@translates("Multinomial")
def multinomial(build: Builder, attrs: Attributes, logits: Value) -> Value:
    logits = build("checked", build("widen", logits), role="input", shape=(None, None))
    return build(
        "draw_classes",
        build("softmax", logits, axis=1),
        shape=(attrs.integer("sample_size", 1),),
        dtype=attrs.dtype_or("dtype", "int32"),
        stream=_stream(attrs),
    )


@translates("Dropout")
def dropout(
    build: Builder,
    attrs: Attributes,
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
) -> Sequence[Value]:
    attrs.ignore("ratio", "seed", "is_test")
    if training_mode and training_mode.scalar() != 0:
        ratio = ratio or build.constant(0.5, "float32")
        return build.add("dropout_if", [x, ratio, training_mode], {"stream": _stream(attrs)}, 2)
    return [build("identity", x), build("full_like", x, value=1, dtype="bool" if attrs.opset >= 10 else None)]
