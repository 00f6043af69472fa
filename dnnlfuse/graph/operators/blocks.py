"""Weights with a scale for each block: see `graph.blocks`."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import blocks
from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape, operator
from dnnlfuse.graph.values import Array, Shape, TensorType, Value


def _dequantized_type(
    codes: TensorType, scales: TensorType, zero_points: TensorType, *, bits: int, row_shape: Shape
) -> TensorType:
    if bits not in blocks.BITS or codes.dtype != UINT8 or codes.rank < 2 or scales.dtype.kind != "f":
        raise ValueError("expected blocks of bytes that hold codes of 4 or 8 bits, and float scales")
    *rows, count, size = codes.shape
    expect_shape("tensor of scales", scales, (*rows, count))
    expect_shape("tensor of zero points", zero_points, (*rows, count))
    if not row_shape or math.prod(row_shape) > count * size * 8 // bits:
        raise ValueError(f"{count} blocks of {size} bytes do not fill a row of shape {tuple(row_shape)}")
    return scales.with_shape((*rows, *row_shape))


# Not folded like other constants: the weight is to stay small.
@operator(_dequantized_type, foldable=False)
def dequantize_blocks(
    codes: Array, scales: Array, zero_points: Array, *, bits: int, row_shape: Shape
) -> Array:
    return blocks.dequantized(codes, scales, zero_points, bits, row_shape)


@operator(lambda codes: codes.with_shape((*codes.shape[:-1], codes.shape[-1] // 2)))
def pack_nibbles(codes: Array) -> Array:
    return blocks.packed(codes, 4)


@operator(lambda content: content.with_shape((*content.shape[:-1], 2 * content.shape[-1])))
def unpack_nibbles(content: Array) -> Array:
    return blocks.unpacked(content, 4)


@composite
def dequantize_along(
    build: Builder,
    codes: Value,
    scales: Value,
    zero_points: Value | None,
    *,
    axis: int,
    block: int,
    bits: int,
) -> Value:
    """`codes` have a byte each, and may be signed. Blocks lie along `axis`; a `block` of 0 is a whole line.

    The scales and the zero points broadcast to the codes' shape, with the number of blocks at that axis.
    """
    if codes.dtype.itemsize != 1 or block < 0:
        raise NotImplementedError("a scale for each block needs codes of 4 or 8 bits")
    axis = positive_axis(axis, codes.rank)
    size, order = codes.shape[axis], (*(at for at in range(codes.rank) if at != axis), axis)
    block = min(block or size, size) or 1
    count, middle = math.ceil(size / block), (codes.dtype.kind == "i") << bits - 1

    def unsigned(x: Value) -> Value:
        moved = build("add", build("cast", x, dtype="int16"), build.constant(middle, np.int16))
        return build("cast", moved, dtype="uint8") if middle else x

    def by_block(x: Value) -> Value:
        shape = (*codes.shape[:axis], count, *codes.shape[axis + 1 :])
        return build("transpose", build("broadcast_to", x, shape=shape), axes=order)

    def grown(x: Value, lacking: int) -> Value:
        return build("pad", x, pads=(*[(0, 0)] * (x.rank - 1), (0, lacking))) if lacking else x

    lines = grown(build("transpose", unsigned(codes), axes=order), count * block - size)
    content = reshaped(build, lines, (*lines.shape[:-1], count, block))
    halves = bits == 4 and (count == 1 or block % 2 == 0)  # A block starts at a byte.
    result = build(
        "dequantize_blocks",
        build("pack_nibbles", grown(content, block % 2)) if halves else content,
        by_block(scales),
        by_block(unsigned(zero_points or build.constant(0, codes.dtype))),
        bits=4 if halves else 8,
        row_shape=(size,),
    )
    return (
        result
        if axis == codes.rank - 1
        else build("transpose", result, axes=tuple(np.argsort(order).tolist()))
    )


@composite
def dequantize_lines(
    build: Builder, codes: Value, scales: Value, zero_points: Value | None, *, axis: int, bits: int
) -> Value:
    """As `dequantize_along`, with one scale for all, or one for each index of `axis`."""
    if not codes.rank:
        line = dequantize_lines(build, reshaped(build, codes, (1,)), scales, zero_points, axis=0, bits=bits)
        return reshaped(build, line, ())
    is_single = scales.type.size == 1
    axis = 0 if is_single else positive_axis(axis, codes.rank)
    if codes.rank == 1 and not is_single:
        return build("dequantize_along", codes, scales, zero_points, axis=0, block=1, bits=bits)
    shape = [-1 if at == axis else 1 for at in range(codes.rank)]
    meaning = (part and reshaped(build, part, shape) for part in (scales, zero_points))
    return build(
        "dequantize_along", codes, *meaning, axis=int(axis == 0 and codes.rank > 1), block=0, bits=bits
    )


@composite
def matrix_in_blocks(
    build: Builder,
    codes: Value,
    scales: Value,
    zero_points: Value | None,
    *,
    shape: Shape,
    block: int,
    bits: int,
) -> Value:
    """The operands may be flat. Zero points are packed like codes, or are floats, or are the middle code."""
    if block < 1 or block * bits % 8:
        raise ValueError(f"blocks of {block} codes do not fill whole bytes")
    (rows, width), count = shape, math.ceil(shape[1] / block)
    if not zero_points:
        zero_points = build("broadcast_to", build.constant(1 << bits - 1, UINT8), shape=(rows, count))
    elif bits == 4 and zero_points.dtype == UINT8:
        nibbles = build("unpack_nibbles", reshaped(build, zero_points, (rows, (count + 1) // 2)))
        zero_points = build("slice_within", nibbles, axis=1, start=0, stop=count)
    codes = reshaped(build, codes, (rows, count, block * bits // 8))
    meaning = (reshaped(build, part, (rows, count)) for part in (scales, zero_points))
    return build("dequantize_blocks", codes, *meaning, bits=bits, row_shape=(width,))


@composite
def gate_rows(build: Builder, codes: Value, scales: Value, zero_points: Value) -> Value:
    """A recurrent weight from codes of (directions, inputs, gates). A direction or a gate has a scale."""
    expect_rank(3, codes)
    meaning = (reshaped(build, part, (codes.shape[0], -1, 1)) for part in (scales, zero_points))
    return build(
        "dequantize_along", build("transpose", codes, axes=(0, 2, 1)), *meaning, axis=2, block=0, bits=8
    )
