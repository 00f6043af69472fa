"""Pooling, and undoing it.

Runtimes disagree about `ceil_mode`. Rounding up is the same as stride - 1 more padding that does not count.
"""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.operators.layers import flat_pads, same_pads, suits_auto_pad
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes, writes_if_needed
from dnnlfuse.graph import Shape, TensorType, Value
from dnnlfuse.graph.window import Pads, Window
from dnnlfuse.sizes import alike, larger, varies


def _geometry(
    x: Value,
    kernel: Shape,
    strides: Shape = (),
    dilations: Shape = (),
    pads: Pads | str = (),
    round_up: bool | Literal["within_data"] = False,
    short_data: str | None = None,  # ONNX Runtime does as much by itself.
) -> tuple[dict[str, Any], Pads, Shape]:
    """ONNX's attributes, the padding, and the overhang that follows it."""
    attrs = {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": dilations if max(dilations, default=1) > 1 else (),
    }
    if isinstance(pads, str):
        if round_up is True:
            window = Window.over(x.shape[2:], kernel, strides, dilations, pads, round_up)
            return attrs, window.pads, window.overhang
        return attrs, same_pads(x, kernel, strides, dilations, pads), (0,) * len(kernel)
    ones, pads = (1,) * len(kernel), pads or [(0, 0)] * len(kernel)
    overhang = tuple(stride - 1 if round_up else 0 for stride in strides or ones)
    if round_up == "within_data":
        axes = zip(overhang, kernel, dilations or ones, pads, strict=True)
        overhang = tuple(max(min(extra, (size - 1) * gap - pad[1]), 0) for extra, size, gap, pad in axes)
    return attrs, pads, overhang


def _extended(pads: Pads, overhang: Shape) -> Pads:
    return [(before, after + extra) for (before, after), extra in zip(pads, overhang, strict=True)]


def _reaches_data(pads: Pads, kernel: Shape) -> bool:
    """Runtimes refuse a window that could lie wholly in the padding. And an attribute cannot vary."""
    return not varies(pads) and all(max(pad) < size for pad, size in zip(pads, kernel, strict=True))


def _any(pads: Pads) -> bool:
    return not all(alike(width, 0) for pad in pads for width in pad)


def _automatic(
    kernel: Shape, strides: Shape = (), dilations: Shape = (), pads: Pads | str = (), **_: Any
) -> str | None:
    return pads.upper() if isinstance(pads, str) and suits_auto_pad(kernel, strides, dilations) else None


def _padded(out: Writer, x: Value, pads: Pads, value: float = 0) -> Value:
    return out("pad", x, pads=((0, 0), (0, 0), *pads), value=value) if _any(pads) else x


def _lengthened(
    out: Writer, x: Value, kernel: Shape, dilations: Shape = (), pads: Pads = (), **_: Any
) -> Value:
    """With zeros at its end, if it is shorter than the window."""
    axes = zip(
        x.shape[2:], kernel, dilations or (1,) * len(kernel), pads or [(0, 0)] * len(kernel), strict=True
    )
    return _padded(
        out, x, [(0, larger((taps - 1) * gap + 1 - size - sum(pad), 0)) for size, taps, gap, pad in axes]
    )


@writes("max_pool")
def max_pool(
    out: Writer, x: Value, *, kernel: Shape | None = None, count_pads: bool = False, **sliding: Any
) -> str:
    if kernel is None:
        return out.emit("GlobalMaxPool", x)
    attrs, pads, overhang = _geometry(x, kernel, **sliding)
    if varies(pads) and (mode := _automatic(kernel, **sliding)):
        return out.emit("MaxPool", x, auto_pad=mode, **attrs)
    if _reaches_data(pads := _extended(pads, overhang), kernel):
        return out.emit("MaxPool", x, pads=flat_pads(pads), **attrs)
    lowest = np.finfo(x.dtype).min if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return out.emit("MaxPool", _padded(out, x, pads, float(lowest)), **attrs)


@writes("sum_pool")
def sum_pool(
    out: Writer, x: Value, *, kernel: Shape | None = None, count_pads: bool = False, **sliding: Any
) -> Operand:
    if kernel is None:
        return out("reduce", x, function="sum", axes=tuple(range(2, x.rank)), keep=True)
    x = _lengthened(out, x, kernel, **sliding) if sliding.get("short_data") else x
    attrs, pads, overhang = _geometry(x, kernel, **sliding)
    mean = out.emit("AveragePool", _padded(out, x, _extended(pads, overhang)), **_with_dilations(out, attrs))
    return out.emit("Mul", mean, out.constant(math.prod(kernel), x.dtype))


def _with_dilations(out: Writer, attrs: dict[str, Any]) -> dict[str, Any]:
    if attrs["dilations"]:
        out.require_opset(19)
    return attrs


@writes("avg_pool")
def avg_pool(
    out: Writer, x: Value, *, kernel: Shape | None = None, count_pads: bool = False, **sliding: Any
) -> Operand:
    if kernel is None:
        return out.emit("GlobalAveragePool", x)
    # From opset 19 on, ONNX Runtime does not count what a window covers beyond short data.
    if count_pads and sliding.get("short_data") == "overhung":
        out.require_opset(19)
    elif sliding.get("short_data") == "padded" and out.opset >= 19:
        x = _lengthened(out, x, kernel, **sliding)
    attrs, pads, overhang = _geometry(x, kernel, **sliding)
    if varies(pads) and (mode := _automatic(kernel, **sliding)):
        return out.emit("AveragePool", x, auto_pad=mode, count_include_pad=int(count_pads), **attrs)
    if count_pads and _any(pads) and (any(overhang) or not _reaches_data(pads, kernel)):
        x, pads = _padded(out, x, pads), [(0, 0)] * len(kernel)
    if _reaches_data(reach := _extended(pads, overhang), kernel):
        counts = int(count_pads and not any(overhang))
        return out.emit(
            "AveragePool", x, pads=flat_pads(reach), count_include_pad=counts, **_with_dilations(out, attrs)
        )
    return out("div", *_total_and_count(out, x, attrs, reach))


def _total_and_count(out: Writer, x: Value, attrs: dict[str, Any], pads: Pads) -> tuple[Value, Value]:
    """A window that lies beyond the data counts as one zero."""
    total, count = (
        out(
            "sum_pool",
            part,
            pads=pads,
            kernel=attrs["kernel_shape"],
            strides=attrs["strides"],
            dilations=attrs["dilations"],
        )
        for part in (x, out("full_like", x, value=1))
    )
    return total, out("max_scalar", count, scalar=1)


@writes("max_pool_positions")
def max_pool_positions(out: Writer, x: Value, *, column_major: bool, kernel: Shape, **sliding: Any) -> str:
    attrs, pads, overhang = _geometry(x, kernel, **sliding)
    if varies(pads) and (mode := _automatic(kernel, **sliding)):
        attrs["auto_pad"] = mode
    elif _reaches_data(pads := _extended(pads, overhang), kernel):
        attrs["pads"] = flat_pads(pads)
    elif varies(pads):
        raise SizesNeeded
    else:
        raise NotImplementedError("ONNX gives no positions where a window may lie wholly in the padding")
    return out.emit_many("MaxPool", 2, x, storage_order=int(column_major), **attrs)[1]


@writes_if_needed("max_unpool")
def max_unpool(
    out: Writer, x: Value, positions: Value, shape: Value | None, *, kernel: Shape, **sliding: Any
) -> Value:
    if shape:
        shape = out.holding_sizes(out.elements(shape), TensorType((x.rank,), np.dtype(np.int64)))
    return out.spelled_out("max_unpool", *out.of_one_shape(x, positions), shape, kernel=kernel, **sliding)[0]


@writes_if_needed("sum_patches")
def sum_patches(
    out: Writer,
    x: Value,
    *,
    image: Shape,
    kernel: Shape,
    strides: Shape = (),
    dilations: Shape = (),
    pads: Pads = (),
) -> Value:
    sizes = out.vector(image), out.vector(kernel)
    result = out.emit("Col2Im", x, *sizes, strides=strides, dilations=dilations, pads=flat_pads(pads))
    return out.value(result, (x.shape[0], None, *image))
