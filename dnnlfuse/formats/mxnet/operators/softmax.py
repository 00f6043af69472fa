"""Softmax and its variants."""

from __future__ import annotations

import math

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.logic import filled
from dnnlfuse.formats.mxnet.operators.registry import Translate, translates
from dnnlfuse.graph import Builder, Value


def _tempered(build: Builder, attrs: Attributes, data: Value, sign: int = 1) -> Value:
    divisor = sign * attrs.number("temperature", 1.0)
    return data if divisor == 1 else build("div_scalar", data, scalar=divisor)


def _over_mask(build: Builder, op: str, data: Value, mask: Value, axis: int, elsewhere: float) -> Value:
    hidden = build("logical_not", mask)
    return filled(build, hidden, build(op, filled(build, hidden, data, -math.inf), axis=axis), elsewhere)


def _softmax(op: str, sign: int) -> Translate:
    def translate(build: Builder, attrs: Attributes, data: Value, length: Value | None = None) -> Value:
        axis, dtype = attrs.integer("axis", -1), attrs.dtype("dtype", None)
        if dtype in ("float32", "float64"):
            data = build("cast", data, dtype=dtype)
        data = _tempered(build, attrs, data, sign)
        if not attrs.flag("use_length"):
            result = build(op, data, axis=axis)
        elif length is None:
            raise ValueError("use_length needs a second input, the lengths")
        else:
            result = _over_mask(build, op, data, build("within_lengths", length, data, axis=axis), axis, 0)
        return build("cast", result, dtype=dtype) if dtype == "float16" else result

    return translate


def _masked(op: str, elsewhere: float) -> Translate:
    def translate(build: Builder, attrs: Attributes, data: Value, mask: Value) -> Value:
        attrs.ignore("normalize")  # Whether a GPU subtracts the maximum first.
        return _over_mask(
            build, op, _tempered(build, attrs, data), mask, attrs.integer("axis", -1), elsewhere
        )

    return translate


translates("softmax _npx_softmax")(_softmax("softmax", 1))
translates("softmin")(_softmax("softmax", -1))
translates("log_softmax _npx_log_softmax")(_softmax("log_softmax", 1))
translates("masked_softmax _npx_masked_softmax")(_masked("softmax", 0))
translates("masked_log_softmax _npx_masked_log_softmax")(_masked("log_softmax", -math.inf))
