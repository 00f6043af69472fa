"""Operators that only ONNX files give, and that go back as the node that they came from."""

from __future__ import annotations

import numpy as np

from dnnlfuse.formats.onnx.export.writer import Writer, element_type, writes, writes_if_needed
from dnnlfuse.graph import Value


@writes_if_needed("quantize_in_blocks")
def quantize_in_blocks(
    out: Writer,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *,
    axis: int,
    block: int,
    precision: str | None,
) -> str:
    out.require_opset(23 if precision else 21)
    settings = {"axis": axis, "block_size": block, "precision": precision and element_type(precision)}
    return out.emit("QuantizeLinear", x, scale, zero_point, **settings)


@writes("cumprod")
def cumprod(out: Writer, x: Value, *, axis: int) -> str:
    return out.emit("CumProd", x, out.constant(axis, np.int64))


@writes("cumprod_along")
def cumprod_along(out: Writer, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    return out.value(out.emit("CumProd", x, axis, exclusive=int(exclusive), reverse=int(reverse)), x.shape)


@writes("same_bits")
def same_bits(out: Writer, x: Value, *, dtype: str) -> str:
    return out.emit("BitCast", x, to=element_type(dtype))


@writes("determinant")
def determinant(out: Writer, x: Value) -> str:
    return out.emit("Det", x)
