"""Fourier transforms and mel filters."""

from __future__ import annotations

import numpy as np

from dnnlfuse.formats.onnx.export.writer import Writer, element_type, writes, writes_if_needed
from dnnlfuse.graph import TensorType, Value


def _as_size(out: Writer, number: Value | None) -> Value | None:
    """So that the composite can read it."""
    return number and out.holding_sizes(out.elements(number), TensorType((), np.dtype(np.int64)))


@writes("fourier")
def fourier(out: Writer, x: Value, *, axis: int, length: int, inverse: bool, onesided: bool) -> Value:
    ways = {"inverse": int(inverse), "onesided": int(onesided)}
    result = out.emit("DFT", out("widen", x), out.number(length, np.int64), axis=axis, **ways)
    shape = [*x.shape[:-1], 1 if inverse and onesided else 2]
    shape[axis] = length // 2 + 1 if onesided and not inverse else length
    return out.cast(out.restated(result, shape), x.dtype)


@writes_if_needed("fourier_along")
def fourier_along(out: Writer, x: Value, length: Value | None, axis: Value, **ways: bool) -> Value:
    return out.spelled_out("fourier_along", x, _as_size(out, length), axis, **ways)[0]


@writes("fourier_of_frames")
def fourier_of_frames(
    out: Writer, signal: Value, window: Value | None = None, *, step: int, length: int, onesided: bool
) -> Value:
    stride, size = (out.number(each, np.int64) for each in (step, length))
    wide = out("widen", signal)
    result = out.emit(
        "STFT", wide, stride, window and out.cast(window, wide.dtype), size, onesided=int(onesided)
    )
    shape = signal.shape[0], None, length // 2 + 1 if onesided else length, 2
    return out.cast(out.restated(result, shape), signal.dtype)


@writes_if_needed("short_time_fourier")
def short_time_fourier(
    out: Writer, signal: Value, step: Value, window: Value | None, length: Value | None, *, onesided: bool
) -> Value:
    operands = signal, _as_size(out, step), window, _as_size(out, length)
    return out.spelled_out("short_time_fourier", *operands, onesided=onesided)[0]


@writes_if_needed("mel_filters")
def mel_filters(out: Writer, *settings: Value, dtype: str) -> Value:
    return out.value(
        out.emit("MelWeightMatrix", *settings, output_datatype=element_type(dtype)), (None, None)
    )
