"""Fourier transforms, and the mel scale. A last axis of 2 holds complex numbers, and one of 1 real ones."""

from __future__ import annotations

import numpy as np

from dnnlfuse.capacity import require_memory
from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape, only_element, operator, widened
from dnnlfuse.graph.traits import Traits, has_constant_parameters, spares_batch_axis
from dnnlfuse.graph.values import Array, TensorType, Value

# Frames are transformed so many samples at a time, which keeps them in the cache.
_SAMPLES_AT_A_TIME = 1 << 15


def _is_complex(x: TensorType) -> bool:
    if x.dtype.kind != "f" or x.rank < 2 or x.shape[-1] not in (1, 2):
        raise ValueError("expected floats with a last axis of 1, or of 2 for complex numbers")
    return x.shape[-1] == 2


def _bins(x: TensorType, length: int, onesided: bool) -> int:
    if length < 1:
        raise ValueError(f"its length of {length} is not positive")
    if _is_complex(x) and onesided:
        raise ValueError("only a real signal has a one-sided spectrum")
    return length // 2 + 1 if onesided else length


def _as_numbers(x: Array) -> Array:
    x = np.ascontiguousarray(widened(x))
    return (x.view(np.result_type(x.dtype, np.complex64)) if x.shape[-1] == 2 else x)[..., 0]


def _as_parts(numbers: Array) -> Array:
    return np.ascontiguousarray(numbers)[..., None].view(numbers.real.dtype)


def _lift_off_negative_axis(spectrum: Array, axis: int, length: int) -> None:
    """Gives the real bins of a real signal, where negative, an imaginary part far below rounding.

    Their phase is pi in PyTorch, but the `atan2` that it spells out in ONNX gives -pi for an exact zero.
    Vocoders that read phases get by in ONNX Runtime since it leaves noise there. In the first bin of a
    length that is a power of two it leaves the zero, and so do we.
    """
    bins, tiny = np.moveaxis(spectrum, axis, 0), np.finfo(spectrum.dtype).eps ** 2
    for index, is_lifted in ((0, length & (length - 1)), (length // 2, length % 2 == 0)):
        if is_lifted:
            bins[index, ..., 1] = np.fmax(-bins[index, ..., 0], 0) * tiny


def _fourier_type(x: TensorType, *, axis: int, length: int, inverse: bool, onesided: bool) -> TensorType:
    gives_real = inverse and onesided
    bins = _bins(x, length, onesided and not inverse)
    if not 0 <= axis < x.rank - 1:
        raise ValueError("its last axis holds the parts of a number, and cannot be transformed")
    return x.with_shape([*x.shape[:axis], bins, *x.shape[axis + 1 : -1], 1 if gives_real else 2])


@operator(_fourier_type, Traits(separable=spares_batch_axis))
def fourier(x: Array, *, axis: int, length: int, inverse: bool, onesided: bool) -> Array:
    """The signal is cut or padded to `length`. A one-sided inverse gives a real signal of that length."""
    forward, backward = (np.fft.rfft, np.fft.irfft) if onesided else (np.fft.fft, np.fft.ifft)
    result = _as_parts((backward if inverse else forward)(_as_numbers(x), length, axis))
    if x.shape[-1] == 1 and not inverse:
        _lift_off_negative_axis(result, axis, length)
    return result


@composite
def fourier_along(
    build: Builder, x: Value, length: Value | None, axis: Value, *, inverse: bool, onesided: bool
) -> Value:
    """By default the signal is as long as the axis implies."""
    size, along = only_element(length, axis)
    along = positive_axis(int(along), x.rank)
    if size is None:
        size = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    return build("fourier", x, axis=along, length=size, inverse=inverse, onesided=onesided)


def _frames_type(
    signal: TensorType, window: TensorType | None = None, *, step: int, length: int, onesided: bool
) -> TensorType:
    expect_rank(3, signal)
    expect_shape("window", window, [length])
    bins = _bins(signal, length, onesided)
    if step < 1:
        raise ValueError(f"its step of {step} is not positive")
    if signal.shape[1] < length:
        raise ValueError(f"a frame has {length} samples, and the signal only {signal.shape[1]}")
    return signal.with_shape([signal.shape[0], (signal.shape[1] - length) // step + 1, bins, 2])


@operator(_frames_type, Traits(separable=has_constant_parameters))
def fourier_of_frames(
    signal: Array, window: Array | None = None, *, step: int, length: int, onesided: bool
) -> Array:
    """From (batch, samples, parts) to (batch, frames, bins, 2)."""
    frames = np.lib.stride_tricks.sliding_window_view(_as_numbers(signal), length, axis=1)[:, ::step]
    result = np.empty((*frames.shape[:2], length // 2 + 1 if onesided else length, 2), signal.dtype)
    transform = np.fft.rfft if onesided else np.fft.fft
    # In double precision a loud bin leaves no noise in the quiet ones, whose logarithm is often taken.
    weights = np.ones(length) if window is None else window.astype(np.float64)
    count = max(_SAMPLES_AT_A_TIME // (length * max(len(signal), 1)), 1)
    for start in range(0, frames.shape[1], count):
        some = slice(start, start + count)
        result[:, some] = _as_parts(transform(frames[:, some] * weights))
    if signal.shape[-1] == 1:
        _lift_off_negative_axis(result, 2, length)
    return result


@composite
def short_time_fourier(
    build: Builder, signal: Value, step: Value, window: Value | None, length: Value | None, *, onesided: bool
) -> Value:
    """A real signal may lack its last axis. By default a frame is as long as the window, or the signal."""
    stride, size = only_element(step, length)
    signal = reshaped(build, signal, (*signal.shape, 1)) if signal.rank == 2 else signal
    if size is None:
        size = window.type.size if window else signal.shape[1]
    return build("fourier_of_frames", signal, window, step=stride, length=size, onesided=onesided)


@composite
def mel_filters(build: Builder, *settings: Value, dtype: str) -> Value:
    """A triangle for each band, as (bins, bands). Its corners lie on whole bins, as ONNX defines them."""
    *counts, lowest, highest = only_element(*settings)
    bands, length, rate = map(int, counts)
    if bands < 0 or length < 1 or rate < 1:
        raise ValueError("its number of bands, its length and its sample rate must be positive")
    require_memory(32 * (length // 2 + 1) * (bands + 2), f"a matrix of {bands} bands")
    low, high = np.log1p(np.array([float(lowest), float(highest)]) / 700)
    hertz = 700 * np.expm1(low + np.arange(bands + 2) * (high - low) / (bands + 2))
    corners = (length + 1) * hertz // rate
    if not 0 <= corners[0] <= corners[-1] <= length // 2 + 1:
        raise ValueError("its edges must lie in order, between 0 and half of the sample rate")
    bins, left, peak, right = np.arange(length // 2 + 1)[:, None], corners[:-2], corners[1:-1], corners[2:]
    reach = np.where(bins < peak, peak - left, right - peak)
    return build.constant(np.maximum(1 - np.abs(bins - peak) / np.maximum(reach, 1), 0), dtype)
