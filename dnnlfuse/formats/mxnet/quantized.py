"""MXNet's quantized operators. Each becomes its float operator between dequantize and quantize nodes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from dnnlfuse.formats.mxnet.codes import (
    HALF_STEP,
    WHOLE_STEP,
    Coded,
    Decoded,
    Range,
    calibration,
    with_range,
    with_ranges,
)
from dnnlfuse.formats.mxnet.site import Site, Wrapper
from dnnlfuse.graph import Value


def _coded_inputs(site: Site) -> list[Coded]:
    """For a node whose tensors are all quantized. They come first, and then their ranges."""
    count = max(1, len(site.inputs) // 3)
    return with_ranges(site.inputs[:count], site.inputs[count:])


def decoded_inputs(site: Site) -> list[Decoded]:
    return [site.codes.decode(coded) for coded in _coded_inputs(site)]


def _only_input(site: Site) -> Decoded:
    return site.codes.decode(with_range(site.inputs, site.inputs[1:]))


def _unsigned_if_all_are(parts: Sequence[Decoded]) -> str:
    return "uint8" if all(part.dtype == "uint8" for part in parts) else "int8"


def _encoded(site: Site, real: Value, dtype: str, range: Range, largest: dict[str, float]) -> Coded:
    if dtype == "int8":
        range = Range(site.build("negative", range.reach), range.reach, range.reach)
    return site.codes.encode(real, dtype, range, largest)


def _calibrated_or_measured(site: Site, real: Value, largest: dict[str, float]) -> Coded:
    ends = calibration(site.attrs)
    automatic = "uint8" if ends and ends[0] >= 0 else "int8"
    dtype = site.attrs.choice("out_type", {"int8": "int8", "uint8": "uint8", "auto": automatic}, "int8")
    range = site.codes.fixed_range(ends) if ends else site.codes.measured_range(real)
    return _encoded(site, real, dtype, range, largest)


def _quantize(site: Site) -> Coded:
    real, low, high = with_range(site.inputs, site.inputs[1:])
    dtype = site.attrs.choice("out_type", {"int8": "int8", "uint8": "uint8"}, "uint8")
    return _encoded(site, real, dtype, site.codes.range(low, high), WHOLE_STEP)


def _quantize_v2(site: Site) -> Coded:
    (real,) = site.inputs
    if (dtype := site.codes.dtype_of(real)) in HALF_STEP:  # Codes already, which only get their range.
        site.attrs.ignore("out_type")
        whole = (0, 255) if dtype == "uint8" else (-127, 127)
        range = site.codes.fixed_range(calibration(site.attrs) or whole)
        return Coded(real, range.low, range.high)
    return _calibrated_or_measured(site, real, HALF_STEP)


def _requantize(site: Site) -> Coded:
    return _calibrated_or_measured(site, _only_input(site).real, WHOLE_STEP)


def _dequantize(site: Site) -> list[Value]:
    site.attrs.choice("out_type", {"float32": None}, "float32")
    return [site.build("identity", _only_input(site).real)]


def _layer(op: str, site: Site) -> Coded:
    data, *parameters = _coded_inputs(site)
    operands = site.codes.decode_operands(data, parameters, WHOLE_STEP)
    return site.codes.unrounded(*site.plain(op, operands))


def _keeping_range(op: str, site: Site) -> Coded:
    data = _only_input(site)
    return site.codes.encode_like(site.plain(op, [data.real])[0], data)


def _activation(site: Site) -> Coded:
    site.attrs.choice("act_type", {"relu": None})  # No other keeps within its input's range.
    return _keeping_range("Activation", site)


def _embedding(site: Site) -> Coded:
    site.attrs.ignore("dtype")
    table = site.codes.decode(with_range(site.inputs[1:], site.inputs[2:]))
    return site.codes.encode_like(site.plain("Embedding", [site.inputs[0], table.real])[0], table)


def _concat(site: Site) -> Coded:
    parts = decoded_inputs(site)
    ends = zip(
        ("minimum", "maximum", "maximum"), zip(*(part.range for part in parts), strict=True), strict=True
    )
    union = Range(*(reduce(partial(site.build, widest), values) for widest, values in ends))
    (joined,) = site.plain("Concat", [part.real for part in parts])
    return site.codes.encode(joined, _unsigned_if_all_are(parts), union)


def _add(site: Site) -> Sequence[Value]:
    parts = decoded_inputs(site)
    (total,) = site.plain("elemwise_add", [part.real for part in parts])
    return site.quantized_result(total, _unsigned_if_all_are(parts))


def _multiply(site: Site) -> Sequence[Value]:
    return site.quantized_result(site.plain("elemwise_mul", [part.real for part in decoded_inputs(site)])[0])


def _batch_norm(op: str, site: Site) -> Coded:
    data = site.codes.decode(with_range(site.inputs, site.inputs[5:]))
    return _calibrated_or_measured(site, site.plain(op, [data.real, *site.inputs[1:5]])[0], HALF_STEP)


def _quantize_for_rnn(site: Site) -> Coded:
    """A recurrent layer computes in float, so its input is not rounded."""
    site.attrs.ignore("min_calib_range", "max_calib_range")
    (real,) = site.inputs
    return site.codes.unrounded(real)


def _rnn(site: Site) -> Sequence[Value]:
    site.attrs.ignore("quantized")
    data = site.codes.decode(with_range(site.inputs, site.inputs[-2:]))
    if data.scale:
        raise NotImplementedError("its data must come from _contrib_quantize_asym")
    return site.plain("RNN", [data.real, *site.inputs[1:-2]])


QUANTIZED: dict[str, Wrapper] = {
    "_contrib_quantize": _quantize,
    "_contrib_quantize_v2": _quantize_v2,
    "_contrib_quantize_asym": _quantize_for_rnn,
    "_contrib_requantize": _requantize,
    "_contrib_dequantize": _dequantize,
    "_contrib_quantized_conv": partial(_layer, "Convolution"),
    "_contrib_quantized_fully_connected": partial(_layer, "FullyConnected"),
    "_contrib_quantized_pooling": partial(_keeping_range, "Pooling"),
    "_contrib_quantized_flatten": partial(_keeping_range, "Flatten"),
    "_contrib_quantized_reshape": partial(_keeping_range, "Reshape"),
    "_contrib_quantized_transpose": partial(_keeping_range, "transpose"),
    "_npx_quantized_reshape": partial(_keeping_range, "_npx_reshape"),
    "_npx_quantized_transpose": partial(_keeping_range, "_npi_transpose"),
    "_contrib_quantized_act": _activation,
    "_contrib_quantized_embedding": _embedding,
    "_contrib_quantized_concat": _concat,
    "_contrib_quantized_elemwise_add": _add,
    "_contrib_quantized_npi_add": _add,
    "_contrib_quantized_elemwise_mul": _multiply,
    "_contrib_quantized_batch_norm": partial(_batch_norm, "BatchNorm"),
    "_contrib_quantized_batch_norm_relu": partial(_batch_norm, "_contrib_BatchNormWithReLU"),
    "_contrib_quantized_rnn": _rnn,
}
