"""Settings that a node gives as an attribute in older opsets, and as an input in newer ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.graph import Builder, Shape, Value


def integers_or(attrs: Attributes, key: str, operand: Value | None) -> Shape | Value | None:
    return attrs.integers(key) if key in attrs else operand


def required(role: str, setting: Shape | Value | None) -> Shape | Value:
    if setting is None:
        raise ValueError(f"it gives no {role}")
    return setting


def configured(
    build: Builder, op: str, /, *inputs: Value | None, outputs: int = 1, **settings: Any
) -> Sequence[Value]:
    """Add `op`. A setting that is a value becomes an attribute as soon as its contents are known."""
    read = {key: setting for key, setting in settings.items() if isinstance(setting, Value)}
    if not read:
        return build.add(op, inputs, settings, outputs)
    fixed = {key: setting for key, setting in settings.items() if key not in read}
    attrs = {"operator": op, "keys": tuple(read), "results": outputs, **fixed}
    return build.add("with_contents", [*inputs, *read.values()], attrs, outputs)
