"""Layers with weights."""

from __future__ import annotations

import operator
from typing import Any

from dnnlfuse.formats.onnx.export.operators.blocks import product_with_blocks
from dnnlfuse.formats.onnx.export.operators.quantized import bias_as_codes, transposed_weight
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes, writes_if_needed
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.window import Pads
from dnnlfuse.sizes import larger, varies


def flat_pads(pads: Pads) -> list[int]:
    return [pad[side] for side in (0, 1) for pad in pads]


def suits_auto_pad(kernel: Shape, strides: Shape, dilations: Shape) -> bool:
    """Runtimes refuse it with dilation. Where a stride skips pixels, ONNX Runtime's padding goes negative."""
    axes = zip(strides, kernel, strict=False)
    return max(dilations, default=1) == 1 and all(stride <= 2 or stride <= side + 1 for stride, side in axes)


def same_pads(x: Value, kernel: Shape, strides: Shape, dilations: Shape, mode: str) -> Pads:
    """They are free sizes where a stride leaves them to depend on the image's."""
    ones = (1,) * len(kernel)
    axes = zip(x.shape[2:], kernel, strides or ones, dilations or ones, strict=True)
    totals = (larger((side - 1) * gap - (size - 1) % stride, 0) for size, side, stride, gap in axes)
    return [(total // 2, (total + 1) // 2)[:: 1 if mode == "same_upper" else -1] for total in totals]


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
    if isinstance(pads, str) and not suits_auto_pad(weight.shape[2:], strides, dilations):
        pads = same_pads(x, weight.shape[2:], strides, dilations, pads)
    padding = {"auto_pad": pads.upper()} if isinstance(pads, str) else {"pads": flat_pads(pads)}
    kernel = weight.shape[2:] if weight.constant else None
    return {"group": groups, "kernel_shape": kernel, "strides": strides, "dilations": dilations, **padding}


def of_filters(out: Writer, result: str, x: Value, weight: Value) -> str:
    """ONNX's rule gives up, even on the rank, where the weight has free sizes."""
    out.value(result, (x.shape[0], weight.shape[0], *[None] * (x.rank - 2)))
    return result


@writes("conv")
def conv(out: Writer, x: Value, weight: Value, bias: Value | None = None, **geometry: Any) -> str:
    bias = bias and bias_as_codes(out, x, weight, out.cast(bias, x.dtype))
    attrs = conv_attributes(x, weight, **geometry)
    if varies(pads := attrs.get("pads", ())):
        widths = zip(pads[: x.rank - 2], attrs.pop("pads")[x.rank - 2 :], strict=True)
        x = out("pad", x, pads=((0, 0), (0, 0), *widths))
    return of_filters(out, out.emit("Conv", x, out.cast(weight, x.dtype), bias, **attrs), x, weight)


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
) -> Operand:
    bias = bias and out.cast(bias, x.dtype)
    geometry = {"group": groups, "strides": strides, "dilations": dilations}
    stored = out("filters_first", out.cast(weight, x.dtype), groups=groups)  # It is its own inverse.
    if not varies(pads) and min(flat_pads(pads), default=0) >= 0:
        return of_filters(
            out, out.emit("ConvTranspose", x, stored, bias, pads=flat_pads(pads), **geometry), x, weight
        )
    full = out.value(of_filters(out, out.emit("ConvTranspose", x, stored, **geometry), x, weight))
    widths = out.vector(-width for width in flat_pads([(0, 0), (0, 0), *pads]))
    fitted = of_filters(out, out.emit("Pad", full, widths), x, weight)
    return out.emit("Add", fitted, out("along_axis", bias, full, axis=1)) if bias else fitted


@writes_if_needed("filters_first")
def filters_first(out: Writer, weight: Value, *, groups: int) -> Value:
    channels, filters, *kernel = weight.shape
    grouped = out("reshape", weight, shape=(groups, channels // groups, filters, *kernel))
    swapped = out("swap_axes", grouped, axes=(1, 2))
    return out("reshape", swapped, shape=(groups * filters, channels // groups, *kernel))


def _spans(x: Value, weight: Value, strides: Shape = (), dilations: Shape = (), groups: int = 1) -> list[int]:
    """The sides of a transposed convolution's full result."""
    ones = (1,) * (x.rank - 2)
    axes = zip(x.shape[2:], weight.shape[2:], strides or ones, dilations or ones, strict=True)
    return [(size - 1) * stride + (side - 1) * gap + 1 for size, side, stride, gap in axes]


@writes_if_needed("deconv_to_size")
def deconv_to_size(
    out: Writer, x: Value, weight: Value, bias: Value | None = None, *, size: Shape, **geometry: Any
) -> Value:
    return deconv_centred(out, x, weight, bias, size=size, extra=(), upper=False, **geometry)


@writes_if_needed("deconv_centred")
def deconv_centred(
    out: Writer,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    size: Shape,
    extra: Shape,
    upper: bool,
    **geometry: Any,
) -> Value:
    rank = x.rank - 2
    stretched = map(operator.mul, x.shape[2:], geometry.get("strides") or (1,) * rank)
    pads = []
    for full, more, wanted in zip(
        _spans(x, weight, **geometry), extra or (0,) * rank, size[-rank:] or stretched, strict=True
    ):
        before = (larger(full + more - wanted, 0) + (not upper)) // 2
        pads.append((before, full - wanted - before))
    return out("deconv", x, weight, bias, pads=tuple(pads), **geometry)


@writes("fc")
def fc(out: Writer, x: Value, weight: Value, bias: Value | None = None) -> Operand:
    weight, bias = out.cast(weight, x.dtype), bias and out.cast(bias, x.dtype)
    product: Operand | None = product_with_blocks(out, x, weight) if x.rank > 1 else None
    if x.rank == 2 and not product:
        return out.emit("Gemm", x, weight, bias and bias_as_codes(out, x, weight, bias), transB=1)
    product = product or out.emit("MatMul", x, transposed_weight(out, weight))
    return out.emit("Add", product, bias) if bias else product
