"""Signal processing. The windows need no translation, since the standard gives their bodies."""

from __future__ import annotations

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value


@translates("DFT")
def dft(
    build: Builder, attrs: Attributes, x: Value, dft_length: Value | None = None, axis: Value | None = None
) -> Value:
    axis = axis or build.constant(attrs.integer("axis", 1) if attrs.opset < 20 else -2, "int64")
    inverse, onesided = attrs.flag("inverse"), attrs.flag("onesided")
    return build("fourier_along", x, dft_length, axis, inverse=inverse, onesided=onesided)


@translates("STFT")
def stft(
    build: Builder,
    attrs: Attributes,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
) -> Value:
    onesided = attrs.flag("onesided", True)
    return build("short_time_fourier", signal, frame_step, window, frame_length, onesided=onesided)


@translates("MelWeightMatrix")
def mel_weight_matrix(
    build: Builder,
    attrs: Attributes,
    num_mel_bins: Value,
    dft_length: Value,
    sample_rate: Value,
    lower_edge_hertz: Value,
    upper_edge_hertz: Value,
) -> Value:
    settings = num_mel_bins, dft_length, sample_rate, lower_edge_hertz, upper_edge_hertz
    return build("mel_filters", *settings, dtype=attrs.dtype_or("output_datatype", "float32"))
