"""Weights that stay in 4 or 8 bits, while the layers that read them compute in float."""

from __future__ import annotations

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.recurrent import lstm
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value, blocks


def dequantize_four_bits(
    build: Builder,
    attrs: Attributes,
    codes: Value | None,
    scales: Value | None,
    zero_points: Value | None = None,
) -> Value:
    """DequantizeLinear, of codes that have been read into a byte each."""
    if not (codes and scales):
        raise ValueError("it needs codes and scales")
    if attrs.integer("output_dtype", 0):
        scales = build("cast", scales, dtype=attrs.dtype("output_dtype"))
    axis, block = attrs.integer("axis", 1), attrs.integer("block_size", 0)
    if block:
        return build("dequantize_along", codes, scales, zero_points, axis=axis, block=block, bits=4)
    return build("dequantize_lines", codes, scales, zero_points, axis=axis, bits=4)


@translates("com.microsoft:MatMulNBits")
def matmul_n_bits(
    build: Builder,
    attrs: Attributes,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
) -> Value:
    attrs.ignore("accuracy_level")  # It allows a lower precision, and does not ask for one.
    if (bits := attrs.integer("bits", 4)) not in blocks.BITS:
        raise NotImplementedError(f"weights of {bits} bits are not supported; quantize the model to 4 or 8")
    if g_idx:
        raise NotImplementedError(
            "g_idx is not supported; quantize the model without reordering its activations"
        )
    shape = (attrs.integer("N"), attrs.integer("K"))
    weight = build(
        "matrix_in_blocks", b, scales, zero_points, shape=shape, block=attrs.integer("block_size"), bits=bits
    )
    return build("fc", a, weight, bias)


@translates("com.microsoft:DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    build: Builder,
    attrs: Attributes,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *meanings: Value | None,
) -> list[Value]:
    """The input and the state are not rounded, so the answer is nearer the float model's."""
    if len(meanings) != 4 or not all(meanings):
        raise ValueError("it needs a scale and a zero point for each of its weights")
    w, r = (build("gate_rows", codes, *meaning) for codes, meaning in ((w, meanings[:2]), (r, meanings[2:])))
    return lstm(build, attrs, x, w, r, b, lengths, initial_h, initial_c, peepholes)
