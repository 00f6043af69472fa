"""Quantizing with a scale for each block."""

from __future__ import annotations

from dnnlfuse.formats.onnx.export.writer import Writer, element_type, writes_if_needed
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
