"""Layers with weights, and normalisations."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.operators.blocks import product_with_blocks
from dnnlfuse.formats.onnx.export.operators.quantized import bias_as_codes, transposed_weight
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.window import Pads, Window


def flat_pads(pads: Pads) -> list[int]:
    return [pad[side] for side in (0, 1) for pad in pads]


def _suits_auto_pad(weight: Value, strides: Shape, dilations: Shape) -> bool:
    """Runtimes refuse it with dilation. Where a stride skips pixels, ONNX Runtime's padding goes negative."""
    axes = zip(strides, weight.shape[2:], strict=False)
    return max(dilations, default=1) == 1 and all(stride <= 2 or stride <= side + 1 for stride, side in axes)


def conv_attributes(
    x: Value,
    weight: Value,
    *,
    groups: int = 1,
    strides: Shape = (),
    dilations: Shape = (),
    pads: Pads | str = (),
) -> dict[str, Any]:
    if isinstance(pads, str) and weight.constant and set(weight.shape[2:]) == {1}:
        pads = ()
    if isinstance(pads, str) and not _suits_auto_pad(weight, strides, dilations):
        window = Window.over(x.shape[2:], weight.shape[2:], strides, dilations, pads)
        pads = list(zip(window.before, window.after, strict=True))
    padding = {"auto_pad": pads.upper()} if isinstance(pads, str) else {"pads": flat_pads(pads)}
    kernel = weight.shape[2:] if weight.constant else None
    return {"group": groups, "kernel_shape": kernel, "strides": strides, "dilations": dilations, **padding}


@writes("conv")
def conv(out: Writer, x: Value, weight: Value, bias: Value | None = None, **geometry: Any) -> str:
    bias = bias and bias_as_codes(out, x, weight, out.cast(bias, x.dtype))
    return out.emit("Conv", x, out.cast(weight, x.dtype), bias, **conv_attributes(x, weight, **geometry))


@writes("deconv")
def deconv(
    out: Writer,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    groups: int = 1,
    strides: Shape = (),
    dilations: Shape = (),
    pads: Pads = (),
) -> str:
    # The reordering is its own inverse.
    weight = out("filters_first", out.cast(weight, x.dtype), groups=groups)
    cuts = [(max(before, 0), max(after, 0)) for before, after in pads]
    geometry = {"group": groups, "strides": strides, "dilations": dilations, "pads": flat_pads(cuts)}
    bias = bias and out.cast(bias, x.dtype)
    added = [(max(-before, 0), max(-after, 0)) for before, after in pads]
    if not np.any(added):
        return out.emit("ConvTranspose", x, weight, bias, **geometry)
    widths = out.vector(flat_pads([(0, 0), (0, 0), *added]))
    result = out.emit("Pad", out.emit("ConvTranspose", x, weight, **geometry), widths)
    return out.emit("Add", result, out("reshape", bias, shape=(-1, *[1] * len(pads)))) if bias else result


@writes("fc")
def fc(out: Writer, x: Value, weight: Value, bias: Value | None = None) -> Operand:
    weight, bias = out.cast(weight, x.dtype), bias and out.cast(bias, x.dtype)
    product = product_with_blocks(out, x, weight) if x.rank > 1 else None
    if x.rank == 2 and not product:
        return out.emit("Gemm", x, weight, bias and bias_as_codes(out, x, weight, bias), transB=1)
    product = product or out.emit("MatMul", x, transposed_weight(out, weight))
    return out.emit("Add", product, bias) if bias else product


def _scale(out: Writer, gamma: Value | None, x: Value, axis: int) -> Operand:
    if gamma:
        return out.cast(gamma, x.dtype)
    return out.emit("Expand", out.constant(1, x.dtype), out.vector([out.size(x, axis)]))


@writes("batch_norm")
def batch_norm(
    out: Writer,
    x: Value,
    gamma: Value | None,
    beta: Value,
    mean: Value,
    variance: Value,
    *,
    axis: int,
    epsilon: float,
) -> Operand:
    if x.rank == 1:
        row = out(
            "batch_norm",
            out("expand_dims", x, axes=(0,)),
            gamma,
            beta,
            mean,
            variance,
            axis=1,
            epsilon=epsilon,
        )
        return out("squeeze", row, axes=(0,))
    if axis % x.rank != 1:
        moved = out("swap_axes", x, axes=(1, axis))
        result = out("batch_norm", moved, gamma, beta, mean, variance, axis=1, epsilon=epsilon)
        return out("swap_axes", result, axes=(1, axis))
    operands = (gamma or out("full_like", beta, value=1), beta, mean, variance)
    return out.emit(
        "BatchNormalization", x, *(out.cast(part, x.dtype) for part in operands), epsilon=float(epsilon)
    )


@writes("layer_norm")
def layer_norm(
    out: Writer, x: Value, gamma: Value | None = None, beta: Value | None = None, *, epsilon: float
) -> str:
    shift = beta and out.cast(beta, x.dtype)
    return out.emit(
        "LayerNormalization", x, _scale(out, gamma, x, -1), shift, axis=-1, epsilon=float(epsilon)
    )


@writes("lrn")
def lrn(out: Writer, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> str:
    return out.emit("LRN", x, size=size, alpha=float(alpha), beta=float(beta), bias=float(bias))


@writes("softmax")
def softmax(out: Writer, x: Value, *, axis: int) -> str:
    return out.emit("Softmax", x, axis=axis)


@writes("log_softmax", "precise_log_softmax")
def log_softmax(out: Writer, x: Value, *, axis: int) -> str:
    return out.emit("LogSoftmax", x, axis=axis)
