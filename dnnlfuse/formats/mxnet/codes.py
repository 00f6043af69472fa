"""MXNet's quantized tensors: integer codes, followed by the two ends of their range.

There are no zero points. The larger end of the range, in magnitude, stands for the largest code.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.translation import placeholder
from dnnlfuse.graph import Builder, Input, Value
from dnnlfuse.graph.builder import fold
from dnnlfuse.graph.operators.quantized import INT32
from dnnlfuse.graph.registry import primitive
from dnnlfuse.graph.values import FLOAT32, TensorType
from dnnlfuse.graph.weight_scales import weight_scales

# The code that the end of a range stands for. MXNet has two conventions, and each operator keeps to one.
HALF_STEP = {"int8": 127.5, "uint8": 255.5}
WHOLE_STEP = {"int8": 127.0, "uint8": 255.0}

_LEAST_SCALE = 1e-30  # For a range that holds only zero.


class Range(NamedTuple):
    low: Value
    high: Value
    reach: Value
    """The larger magnitude of the two ends."""


class Coded(NamedTuple):
    """The three results of a quantized node."""

    codes: Value
    low: Value
    high: Value


@dataclass(frozen=True)
class Decoded:
    real: Value
    range: Range
    dtype: str | None = None
    """None, as is `scale`, where the numbers were not rounded."""
    scale: Value | None = None


def calibration(attrs: Attributes) -> tuple[float, float] | None:
    given = [attrs.number(key) for key in ("min_calib_range", "max_calib_range") if key in attrs]
    if not all(map(math.isfinite, given)) or given != sorted(given):
        raise ValueError(f"its calibrated range {given} is not an interval of finite numbers")
    return (given[0], given[1]) if len(given) == 2 else None


def with_range(tensors: Sequence[Value], ends: Sequence[Value]) -> Coded:
    """Of the first tensor."""
    (coded,) = with_ranges(tensors[:1], ends)
    return coded


def with_ranges(tensors: Sequence[Value], ends: Sequence[Value]) -> list[Coded]:
    if len(ends) != 2 * len(tensors):
        raise ValueError(f"expected a minimum and a maximum for each of {len(tensors)} quantized input(s)")
    return [Coded(*parts) for parts in zip(tensors, ends[::2], ends[1::2], strict=True)]


class Codes:
    """Writes quantize and dequantize nodes, and remembers what the codes that it made stand for."""

    def __init__(self, build: Builder, inputs: Sequence[Input]) -> None:
        self.build, self._inputs = build, inputs
        self._decoded: dict[Coded, Decoded] = {}

    def encode(self, real: Value, dtype: str, range: Range, largest: dict[str, float] = HALF_STEP) -> Coded:
        scale = self.build("max_scalar", self._scale(range, largest[dtype]), scalar=_LEAST_SCALE)
        return self.encode_like(real, Decoded(real, range, dtype, scale))

    def encode_like(self, real: Value, model: Decoded) -> Coded:
        if model.scale is None:
            return self.unrounded(real)
        codes = self.build("quantize", real, model.scale, self._zero(), dtype=model.dtype)
        coded = Coded(codes, model.range.low, model.range.high)
        self._decoded[coded] = Decoded(
            self._dequantize(codes, model.scale), model.range, model.dtype, model.scale
        )
        return coded

    def unrounded(self, real: Value) -> Coded:
        """Stands for integers that only other quantized nodes read, such as a layer's int32 sums."""
        reason = "its integer results can be read only by a quantized node, such as _contrib_requantize"
        coded = Coded(*placeholder(self.build, [real], 3, reason))
        self._decoded[coded] = Decoded(real, self.range(coded.low, coded.high))
        return coded

    def decode(self, coded: Coded, largest: dict[str, float] = HALF_STEP) -> Decoded:
        """`largest` is for codes from outside: parameters and feeds."""
        if coded in self._decoded:
            return self._decoded[coded]
        dtype = self.dtype_of(coded.codes)
        if dtype is None or dtype not in largest:
            raise NotImplementedError(
                "it must read the three results of a quantized node, or a variable of int8 or uint8 "
                "(are the quantized parameters missing?)"
            )
        range = self.range(coded.low, coded.high)
        scale = self._scale(range, largest[dtype])
        return Decoded(self._dequantize(coded.codes, scale), range, dtype, scale)

    def decode_operands(
        self, data: Coded, parameters: Sequence[Coded], largest: dict[str, float]
    ) -> list[Value]:
        """A layer's data, and its weight and bias where those are stored as codes."""
        return [
            self.decode(data).real,
            *(self.decode(weight, largest).real for weight in parameters[:1]),
            *(self._decode_bias(bias, largest) for bias in parameters[1:]),
        ]

    def _decode_bias(self, coded: Coded, largest: dict[str, float]) -> Value:
        """A layer takes its bias in float."""
        decoded = self.decode(coded, largest)
        if not (coded.codes.constant and decoded.scale and decoded.scale.constant):
            return decoded.real
        operands = (coded.codes, decoded.scale, self._zero())
        return fold(primitive("dequantize"), operands, {}, [TensorType(coded.codes.shape)])[0]

    def round_weight(self, weight: Value, groups: int) -> Value:
        """For a weight that the file holds in float. MXNet's own scales would overflow without VNNI."""
        if not weight.constant or weight.rank < 2 or not weight.type.size:
            return weight
        array = weight.array().astype(FLOAT32, copy=False)
        if not np.isfinite(array).all():
            return weight
        is_depthwise = weight.shape[:2] == (groups, 1) != (1, 1)
        scales = weight_scales(array, per_channel=True, paired=not is_depthwise)
        codes = np.rint(array / scales.reshape(-1, *[1] * (weight.rank - 1))).astype(np.int8)
        return self._dequantize(self.build.constant(codes), self.build.constant(scales), axis=0)

    def dtype_of(self, value: Value) -> str | None:
        """Of a parameter or a feed."""
        if value.constant:
            return value.dtype.name
        return next((item.dtype.name for item in self._inputs if item.value is value), None)

    def range(self, *ends: Value) -> Range:
        floats = (self.build("cast", end, dtype="float32") for end in ends)
        return self._between(*(self.build("reshape", end, shape=(1,)) for end in floats))

    def fixed_range(self, ends: tuple[float, float]) -> Range:
        return self.range(*map(self.build.constant, ends))

    def measured_range(self, real: Value) -> Range:
        flat = self.build("reshape", real, shape=(1, -1))
        return self._between(*(self.build("reduce", flat, function=end, axes=(1,)) for end in ("min", "max")))

    def _between(self, low: Value, high: Value) -> Range:
        return Range(low, high, self.build("maximum", self.build("negative", low), high))

    def _scale(self, range: Range, largest: float) -> Value:
        return self.build("mul_scalar", range.reach, scalar=1 / largest)

    def _dequantize(self, codes: Value, scale: Value, **attrs: int) -> Value:
        with self._anonymously():
            return self.build("dequantize", codes, scale, self._zero(), **attrs)

    def _zero(self) -> Value:
        return self.build.constant(0, INT32)

    @contextmanager
    def _anonymously(self) -> Iterator[None]:
        """The result of a quantized node is its codes, so what decodes them is no part of it."""
        origins, self.build.origins = self.build.origins, ()
        try:
            yield
        finally:
            self.build.origins = origins
