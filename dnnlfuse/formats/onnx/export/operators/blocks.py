"""Weights in blocks. They stay as small in the file."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.formats.onnx.export.traced import traced
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, element_type, writes
from dnnlfuse.graph import Shape, Value, blocks
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.sizes import alike

_BLOCKS_OF_ONNX_RUNTIME = (16, 32, 64, 128, 256)


@writes("dequantize_blocks")
def dequantize_blocks(
    out: Writer, codes: Value, scales: Value, zero_points: Value, *, bits: int, row_shape: Shape
) -> str:
    """This opset has no blocks, so each block is a line of a matrix."""
    *rows, count, size = codes.shape
    lines: Operand = out("reshape", codes, shape=(math.prod(rows) * count, size))
    if bits == 4:
        sixteen, column = out.constant(16, UINT8), out.emit("Unsqueeze", lines, out.vector([2]))
        high = out.emit("BitShift", column, out.constant(4, UINT8), direction="RIGHT")
        lines = out.emit(
            "Reshape", out.emit("Concat", out.emit("Mod", column, sixteen), high, axis=2), out.vector([0, -1])
        )
    steps, zeros = (out("reshape", part, shape=(-1,)) for part in (out.cast(scales, FLOAT32), zero_points))
    if zeros.dtype == UINT8:
        real = out.emit("DequantizeLinear", lines, steps, zeros, axis=0)
    else:
        shifts = out("reshape", out("mul", out.cast(zeros, FLOAT32), steps), shape=(-1, 1))
        real = out.emit(
            "Sub",
            out.emit(
                "DequantizeLinear", lines, steps, out.cast(out("full_like", zeros, value=0), UINT8), axis=0
            ),
            shifts,
        )
    if (width := math.prod(row_shape)) < count * size * 8 // bits:
        whole = out.emit("Reshape", real, out.vector([math.prod(rows), -1]))
        real = out.emit("Slice", whole, *map(out.vector, ([0], [width], [1])))
    real = out.emit("Reshape", real, out.vector([*rows, *row_shape[1:], row_shape[0]]))
    if len(row_shape) > 1:
        last = len(rows) + len(row_shape) - 1
        real = out.emit("Transpose", real, perm=[*range(len(rows)), last, *range(len(rows), last)])
    return real if scales.dtype == FLOAT32 else out.emit("Cast", real, to=element_type(scales.dtype))


def product_with_blocks(out: Writer, x: Value, weight: Value) -> Value | None:
    """As ONNX Runtime's MatMulNBits, which keeps the weight small in memory too."""
    if not (node := out.made_by(weight, "dequantize_blocks")):
        return None
    (codes, scales, zero_points), bits = node.operands, node.attrs["bits"]
    (filters, width), (count, size) = weight.shape, codes.shape[1:]
    length = size * 8 // bits
    if (
        not zero_points.constant
        or length not in _BLOCKS_OF_ONNX_RUNTIME
        or zero_points.dtype != UINT8
        or count != math.ceil(width / length)
    ):
        return None
    zeros = blocks.packed(np.pad(zero_points.array(), [(0, 0), (0, count % 2 * (bits == 4))]), bits)
    geometry = {"K": width, "N": filters, "bits": bits, "block_size": length}
    product = out.emit(
        "MatMulNBits", x, codes, scales, out.constant(zeros), domain="com.microsoft", **geometry
    )
    return out.value(product, (*x.shape[:-1], filters), x.dtype)


@writes("dequantize_along")
def dequantize_along(
    out: Writer, codes: Value, scales: Value, zero_points: Value | None, *, axis: int, block: int, bits: int
) -> Value:
    """For operands that are fed. Stored ones are spelled out, and stay in blocks."""

    def spread(part: Value) -> Value:
        """A `block` of 0, and a part that broadcasts along the axis, need no copies."""
        at = axis % codes.rank - codes.rank
        if not block or part.rank < -at or alike(part.shape[at], 1):
            return part
        copies = out("repeat", part, axis=at, counts=(block,))
        return out("slice", copies, axes=(at,), bounds=((0, codes.shape[at], 1),))

    zero_points = zero_points or out.constant(0, codes.dtype)
    steps, factors, zeros = traced(out, codes, spread(scales), spread(zero_points), dtype=FLOAT32)
    return out.cast(((steps - zeros) * factors).value, scales.dtype)


@writes("unpack_nibbles")
def unpack_nibbles(out: Writer, content: Value) -> Value:
    sixteen = out.constant(16, UINT8)
    pairs = out("stack", out("mod", content, sixteen), out("div", content, sixteen), axis=-1)
    return out("reshape", pairs, shape=(*content.shape[:-1], 2 * content.shape[-1]))


@writes("pack_nibbles")
def pack_nibbles(out: Writer, codes: Value) -> Value:
    low, high = (out("slice", codes, axes=(-1,), bounds=((start, None, 2),)) for start in (0, 1))
    return out("add", low, out("mul", high, out.constant(16, UINT8)))
