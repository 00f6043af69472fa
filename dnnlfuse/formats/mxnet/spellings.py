"""Canonical operators, spelled in operators that every MXNet from 1.9 on has, on any device.

These are the ones that the quantizer makes or changes. MXNet's own int8 operators have no zero points and
round the weights anew, so codes are made and read in plain arithmetic instead.

MXNet 2.0 raises where oneDNN broadcasts in float32 into memory that a convolution has used. So arithmetic
that broadcasts is done in float64, or else on an operand that was spread out first.

Exported files are recognised by these spellings, so a released one never changes. A spelling takes what the
operator takes, and raises NotImplementedError for a form that it lacks.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from dnnlfuse.formats.mxnet.expressions import Call, Expression, Operand, Result, as_result
from dnnlfuse.graph import Shape
from dnnlfuse.graph.eltwise import ELTWISE, Eltwise

_Spelling = Callable[..., Call | Sequence[Call | Result]]
_Function = TypeVar("_Function", bound=_Spelling)
_Pads = Sequence[tuple[int, int]]

SPELLINGS: dict[str, _Spelling] = {}
_RNN_MODES = {"relu": "rnn_relu", "tanh": "rnn_tanh", "lstm": "lstm", "gru": "gru"}


def spelled(op: str, operands: Sequence[Operand | None], attrs: Mapping[str, Any]) -> list[Result]:
    """An expression for each result."""
    if op not in SPELLINGS:
        raise NotImplementedError(f"{op} has no form in MXNet's files")
    results = SPELLINGS[op](*operands, **attrs)
    return list(map(as_result, [results] if isinstance(results, Call) else results))


def _spells(function: _Function) -> _Function:
    SPELLINGS[function.__name__] = function
    return function


def _cast(x: Expression, dtype: str = "float64") -> Call:
    return Call("Cast", x, dtype=dtype)


def _reshaped(x: Expression, *shape: int) -> Call:
    return Call("Reshape", x, shape=shape)


def _sliced(x: Expression, axis: int, begin: int, end: int) -> Call:
    return Call("slice_axis", x, axis=axis, begin=begin, end=end)


def _times(x: Expression, scalar: float) -> Call:
    return Call("_mul_scalar", x, scalar=scalar)


def spread(small: Expression, x: Expression) -> Call:
    """Broadcast against `x`, whatever their ranks."""
    return _maximum(small, Call("_minus_scalar", Call("zeros_like", x), scalar=math.inf))


def _binary(op: str, left: Operand, right: Operand) -> Call:
    sides = (spread(one, other) if one.stored_shape else one for one, other in ((left, right), (right, left)))
    return Call(f"broadcast_{op}", *sides)


_BINARY = ("add", "sub", "mul", "div", "maximum", "minimum")
_add, _sub, _mul, _div, _maximum = (functools.partial(Call, f"broadcast_{op}") for op in _BINARY[:5])
SPELLINGS.update((op, functools.partial(_binary, op)) for op in _BINARY)


@_spells
def quantize(x: Operand, scale: Operand, zero_point: Operand, *, dtype: str) -> Call:
    limits, codes = np.iinfo(dtype), _add(Call("rint", _div(_cast(x), _cast(scale))), _cast(zero_point))
    return _cast(Call("clip", codes, a_min=limits.min, a_max=limits.max), dtype)


@_spells
def dequantize(codes: Operand, scale: Operand, zero_point: Operand, *, axis: int | None = None) -> Call:
    steps = scale if axis is None else _reshaped(scale, -1, *[1] * (len(codes.shape) - 1 - axis))
    return _cast(_mul(_sub(_cast(codes), _cast(zero_point)), _cast(steps)), "float32")


@_spells
def measure_range(x: Operand, *, dtype: str) -> list[Call]:
    row = _reshaped(x, 1, -1)
    depth = _cast(Call("relu", Call("negative", Call("min", row, axis=1))))
    height = _cast(Call("relu", Call("max", row, axis=1)))
    span, steps = (_maximum(depth, height), 127) if dtype == "int8" else (_add(depth, height), 255)
    scale = Call("_maximum_scalar", Call("_div_scalar", span, scalar=steps), scalar=1e-30)
    zero_point = Call("zeros_like", scale) if dtype == "int8" else Call("rint", _div(depth, scale))
    return [_cast(scale, "float32"), _cast(zero_point, "int32")]


@_spells
def dequantize_blocks(
    codes: Operand, scale: Operand, zero_point: Operand, *, bits: int, row_shape: Shape
) -> Call:
    *rows, count, _ = codes.shape
    steps = _reshaped(_cast(codes), -1, 1)
    if bits == 4:
        high = Call("floor", _times(steps, 1 / 16))
        steps = concat(_sub(steps, _times(high, 16)), high, axis=1)
    steps = _sub(_reshaped(steps, math.prod(rows) * count, -1), _reshaped(_cast(zero_point), -1, 1))
    lines = _reshaped(_cast(_mul(steps, _reshaped(_cast(scale), -1, 1)), "float32"), math.prod(rows), -1)
    by_position = _reshaped(_sliced(lines, 1, 0, math.prod(row_shape)), math.prod(rows), -1, row_shape[0])
    return _reshaped(transpose(by_position, axes=(0, 2, 1)), *rows, *row_shape)


def _filters(
    weight: Operand, bias: Operand | None, groups: int = 1, strides: Shape = (), dilations: Shape = ()
) -> dict[str, object]:
    filters, _, *kernel = weight.shape
    ones = (1,) * len(kernel)
    return {
        "kernel": tuple(kernel),
        "num_filter": filters,
        "num_group": groups,
        "stride": strides or ones,
        "dilate": dilations or ones,
        "no_bias": bias is None,
    }


def _padded(x: Expression, pads: _Pads) -> Call:
    if len(pads) == 1:  # MXNet pads images and volumes only.
        return Call("squeeze", _padded(Call("expand_dims", x, axis=2), [(0, 0), *pads]), axis=2)
    return Call(
        "Pad", x, mode="constant", pad_width=(0, 0, 0, 0, *(width for pair in pads for width in pair))
    )


@_spells
def conv(
    x: Operand, weight: Operand, bias: Operand | None = None, *, pads: _Pads = (), **geometry: Any
) -> Call:
    attrs = _filters(weight, bias, **geometry)
    if any(before != after for before, after in pads):
        return Call("Convolution", _padded(x, pads), weight, bias, **attrs)
    pad = tuple(before for before, _ in pads) or (0,) * len(weight.shape[2:])
    return Call("Convolution", x, weight, bias, pad=pad, **attrs)


@_spells
def deconv(x: Operand, weight: Operand, bias: Operand | None = None, *, pads: _Pads, **geometry: Any) -> Call:
    (filters, channels, *kernel), groups = weight.shape, geometry.get("groups", 1)
    swapped = transpose(_reshaped(weight, groups, filters // groups, channels, -1), axes=(0, 2, 1, 3))
    cuts = {
        "pad": tuple(before for before, _ in pads),
        "adj": tuple(before - after for before, after in pads),
    }
    stored = _reshaped(swapped, groups * channels, filters // groups, *kernel)
    return Call("Deconvolution", x, stored, bias, **cuts, **_filters(weight, bias, **geometry))


@_spells
def fc(x: Operand, weight: Operand, bias: Operand | None = None) -> Call:
    attrs = {"num_hidden": weight.shape[0], "no_bias": bias is None, "flatten": False}
    return Call("FullyConnected", x, weight, bias, **attrs)


@_spells
def matmul(left: Operand, right: Operand) -> Call:
    return Call("_linalg_gemm2", left, right)


@_spells
def batch_norm(
    x: Operand,
    gamma: Operand | None,
    beta: Operand,
    mean: Operand,
    var: Operand,
    *,
    axis: int,
    epsilon: float,
) -> Call:
    attrs = {"axis": axis, "eps": epsilon, "fix_gamma": False, "use_global_stats": True}
    return Call("BatchNorm", x, gamma or Call("ones_like", beta), beta, mean, var, **attrs)


@_spells
def layer_norm(
    x: Operand, gamma: Operand | None = None, beta: Operand | None = None, *, epsilon: float
) -> Call:
    centred = _sub(x, spread(Call("mean", x, axis=-1, keepdims=True), x))
    variance = Call("mean", Call("square", centred), axis=-1, keepdims=True)
    result = _div(centred, spread(Call("sqrt", Call("_plus_scalar", variance, scalar=epsilon)), x))
    result = _mul(result, spread(gamma, x)) if gamma else result
    return _add(result, spread(beta, x)) if beta else result


def _zero_for_each_sample(sequence: Operand) -> Call:
    """Of shape (1, batch, 1)."""
    return Call("zeros_like", _sliced(_sliced(sequence, 0, 0, 1), 2, 0, 1))


@_spells
def rnn(
    x: Operand,
    input_weight: Operand,
    hidden_weight: Operand,
    input_bias: Operand,
    hidden_bias: Operand,
    hidden: Operand | None,
    memory: Operand | None,
    lengths: Operand | None,
    *,
    cell: str,
    direction: str,
) -> list[Result]:
    sides, _, units = hidden_weight.shape

    def by_side(part: Expression) -> Call:
        if cell == "gru":  # MXNet has the reset gate first.
            gates = _reshaped(part, sides, 3, -1)
            part = concat(*(_sliced(gates, 1, at, at + 1) for at in (1, 0, 2)), axis=1)
        return _reshaped(part, sides, -1)

    pairs = (input_weight, hidden_weight), (input_bias, hidden_bias)
    packed = concat(*(_reshaped(concat(*map(by_side, pair), axis=1), -1) for pair in pairs), axis=0)
    zeros = Call("broadcast_axis", _zero_for_each_sample(x), axis=(0, 2), size=(sides, units))
    states = [hidden or zeros, memory or zeros][: 1 + (cell == "lstm")]
    attrs = {"mode": _RNN_MODES[cell], "state_size": units, "num_layers": 1, "state_outputs": True}
    attrs |= {"bidirectional": direction == "bidirectional", "use_sequence_length": lengths is not None}
    layer = Call("RNN", x, packed, *states, lengths, **attrs)
    return [Result(layer, output) for output in range(1 + len(states))]


@_spells
def gather(table: Operand, indices: Operand, *, axis: int, mode: str) -> Call:
    return Call("take", table, indices, axis=axis, mode=mode)


@_spells
def checked(x: Operand, **_: Any) -> Call:
    return Call("_copy", x)


@_spells
def flatten(x: Operand) -> Call:
    return Call("Flatten", x)


@_spells
def transpose(x: Expression, *, axes: Shape | None) -> Call:
    return Call("transpose", x, axes=axes or ())


@_spells
def swap_with_rows(x: Operand, *, axis: int) -> Call:
    return Call("SwapAxis", x, dim1=axis, dim2=-2)


@_spells
def concat(*parts: Expression, axis: int) -> Call:
    return Call("Concat", *parts, dim=axis, num_args=len(parts))


@_spells
def split(x: Operand, *, axis: int, sizes: Shape) -> list[Call]:
    return [_sliced(x, axis, sum(sizes[:at]), sum(sizes[: at + 1])) for at in range(len(sizes))]


@_spells
def expand_like(state: Operand, sequence: Operand, *, axes: Shape, model_axes: Shape) -> Call:
    """MXNet's `broadcast_like` refuses a state that has the batch's size already."""
    if (axes, model_axes) != ((1,), (1,)):
        raise NotImplementedError("only a recurrent layer's state can be expanded")
    return spread(state, _zero_for_each_sample(sequence))


def _eltwise(row: Eltwise, x: Operand, *, promote: str | None = None, **parameters: float) -> Call:
    if promote:
        raise NotImplementedError("its result's type follows NumPy's rules")
    op, _, act_type = row.mxnet.split()[0].partition(":")
    return Call(op, x, **parameters, **({"act_type": act_type} if act_type else {}))


SPELLINGS.update((name, functools.partial(_eltwise, row)) for name, row in ELTWISE.items() if row.mxnet)


# The activations that MXNet 1.9 lacks.


@_spells
def swish(x: Operand, *, alpha: float) -> Call:
    return _mul(x, Call("sigmoid", _times(x, alpha)))


@_spells
def hard_swish(x: Operand, *, alpha: float, beta: float) -> Call:
    return _mul(x, Call("hard_sigmoid", x, alpha=alpha, beta=beta))


@_spells
def mish(x: Operand) -> Call:
    return _mul(x, Call("tanh", Call("Activation", x, act_type="softrelu")))


@_spells
def log_sigmoid(x: Operand) -> Call:
    return Call("negative", Call("Activation", Call("negative", x), act_type="softrelu"))


@_spells
def gelu_tanh(x: Operand) -> Call:
    cubic = _add(x, _times(_mul(x, Call("square", x)), 0.044715))
    return _mul(x, Call("sigmoid", _times(cubic, math.sqrt(8 / math.pi))))
