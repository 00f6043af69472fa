"""Softmax and its variants."""

from __future__ import annotations

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import Translate, translates
from dnnlfuse.graph import Builder, Value


def _softmax(op: str, sign: int) -> Translate:
    def translate(build: Builder, attrs: Attributes, data: Value) -> Value:
        if attrs.flag("use_length"):
            raise NotImplementedError("use_length is not supported")
        if dtype := attrs.dtype("dtype", None):
            data = build("cast", data, dtype=dtype)
        if (divisor := sign * attrs.number("temperature", 1.0)) != 1:
            data = build("div_scalar", data, scalar=divisor)
        return build(op, data, axis=attrs.integer("axis", -1))

    return translate


translates("softmax _npx_softmax")(_softmax("softmax", 1))
translates("softmin")(_softmax("softmax", -1))
translates("log_softmax _npx_log_softmax")(_softmax("log_softmax", 1))
