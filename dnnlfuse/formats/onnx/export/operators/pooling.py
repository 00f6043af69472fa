"""Pooling and resizing.

Runtimes disagree about `ceil_mode`. Rounding up is the same as stride - 1 more padding that does not count.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.operators.layers import flat_pads
from dnnlfuse.formats.onnx.export.writer import Operand, Size, Writer, writes
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.operators.resampling import by_axis
from dnnlfuse.graph.window import Pads, Window


def _geometry(
    x: Value,
    kernel: Shape,
    strides: Shape = (),
    dilations: Shape = (),
    pads: Pads | str = (),
    round_up: bool | Literal["within_data"] = False,
) -> tuple[dict[str, Any], Pads, Shape]:
    """ONNX's attributes, the padding, and the overhang that follows it."""
    attrs = {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": dilations if max(dilations, default=1) > 1 else (),
    }
    if isinstance(pads, str):
        window = Window.over(x.shape[2:], kernel, strides, dilations, pads, round_up)
        return attrs, list(zip(window.before, window.after, strict=True)), window.overhang
    ones, pads = (1,) * len(kernel), pads or [(0, 0)] * len(kernel)
    overhang = tuple(stride - 1 if round_up else 0 for stride in strides or ones)
    if round_up == "within_data":
        axes = zip(overhang, kernel, dilations or ones, pads, strict=True)
        overhang = tuple(max(min(extra, (size - 1) * gap - pad[1]), 0) for extra, size, gap, pad in axes)
    return attrs, pads, overhang


def _extended(pads: Pads, overhang: Shape) -> Pads:
    return [(before, after + extra) for (before, after), extra in zip(pads, overhang, strict=True)]


def _reaches_data(pads: Pads, kernel: Shape) -> bool:
    """Runtimes refuse a window that could lie wholly in the padding."""
    return all(max(pad) < size for pad, size in zip(pads, kernel, strict=True))


def _padded(out: Writer, x: Value, pads: Pads, value: float = 0) -> Value:
    return out("pad", x, pads=((0, 0), (0, 0), *pads), value=value) if np.any(pads) else x


@writes("max_pool")
def max_pool(
    out: Writer, x: Value, *, kernel: Shape | None = None, count_pads: bool = False, **sliding: Any
) -> str:
    if kernel is None:
        return out.emit("GlobalMaxPool", x)
    attrs, pads, overhang = _geometry(x, kernel, **sliding)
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
    attrs, pads, overhang = _geometry(x, kernel, **sliding)
    mean = out.emit("AveragePool", _padded(out, x, _extended(pads, overhang)), **_undilated(attrs))
    return out.emit("Mul", mean, out.constant(math.prod(kernel), x.dtype))


def _undilated(attrs: dict[str, Any]) -> dict[str, Any]:
    if attrs["dilations"]:
        raise NotImplementedError("this opset has no dilated average pooling")
    return attrs


@writes("avg_pool")
def avg_pool(
    out: Writer, x: Value, *, kernel: Shape | None = None, count_pads: bool = False, **sliding: Any
) -> Operand:
    if kernel is None:
        return out.emit("GlobalAveragePool", x)
    attrs, pads, overhang = _geometry(x, kernel, **sliding)
    if count_pads and np.any(pads) and (any(overhang) or not _reaches_data(pads, kernel)):
        x, pads = _padded(out, x, pads), [(0, 0)] * len(kernel)
    if _reaches_data(reach := _extended(pads, overhang), kernel):
        counts = int(count_pads and not any(overhang))
        return out.emit(
            "AveragePool", x, pads=flat_pads(reach), count_include_pad=counts, **_undilated(attrs)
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


def _resize(out: Writer, x: Value, size: Sequence[Size], first: int, **attrs: str) -> str:
    sizes = out.sizes(x)
    sizes[first : first + len(size)] = size
    return out.emit("Resize", x, None, None, out.vector(sizes), **attrs)


def _linear(out: Writer, x: Value, size: Sequence[Size], align_corners: bool) -> str:
    mode = "align_corners" if align_corners else "pytorch_half_pixel"
    return _resize(out, x, size, 2, mode="linear", coordinate_transformation_mode=mode)


@writes("resize_linear")
def resize_linear(out: Writer, x: Value, *, size: Shape, align_corners: bool) -> str:
    return _linear(out, x, size, align_corners)


@writes("resize_linear_like")
def resize_linear_like(out: Writer, x: Value, model: Value, *, align_corners: bool) -> str:
    return _linear(out, x, out.sizes(model)[2:], align_corners)


@writes("repeat_pixels")
def repeat_pixels(out: Writer, x: Value, model: Value, *, scale: int) -> str:
    """From the pixels' centres, which rounding errors cannot move into a neighbour."""
    size = [out.combine("Mul", side, scale) for side in out.sizes(model)[2:]]
    return _resize(out, x, size, 2, mode="nearest", coordinate_transformation_mode="half_pixel")


@writes("resize_picture")
def resize_picture(out: Writer, x: Value, *, size: Shape, method: str) -> str:
    if len(size) == 1 or method != "linear" or x.dtype.kind != "f":
        raise SizesNeeded
    return _resize(out, x, size, x.rank - 3, mode="linear", coordinate_transformation_mode="half_pixel")


@writes("resample")
def resample(out: Writer, x: Value, *taps: Value | None, axes: Shape) -> Value:
    for axis, indices, weights in by_axis(axes, taps):
        terms = [out("gather", x, out.constant(column), axis=axis) for column in indices.array().T]
        if weights:
            factors = (out("along_axis", out.constant(w, x.dtype), x, axis=axis) for w in weights.array().T)
            terms = [out("mul", term, factor) for term, factor in zip(terms, factors, strict=True)]
        x = functools.reduce(functools.partial(out, "add"), terms)
    return x
