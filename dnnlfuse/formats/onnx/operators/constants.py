"""Constants and copies."""

from __future__ import annotations

import numpy as np

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.formats.onnx.tensors import NO_STRINGS
from dnnlfuse.graph import Builder, Value


@translates("Constant")
def constant(build: Builder, attrs: Attributes) -> Value:
    for key, read, dtype in (
        ("value", attrs.array, None),
        ("sparse_value", attrs.array, None),
        ("value_float", attrs.number, np.float32),
        ("value_floats", attrs.numbers, np.float32),
        ("value_int", attrs.integer, np.int64),
        ("value_ints", attrs.integers, np.int64),
    ):
        if key in attrs:
            return build.constant(read(key), dtype)
    if "value_string" in attrs or "value_strings" in attrs:
        raise NotImplementedError(NO_STRINGS)
    raise ValueError("it has no value")


@translates("Identity")
def identity(build: Builder, attrs: Attributes, x: Value) -> Value:
    return x if x.constant else build("identity", x)
