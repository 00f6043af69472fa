"""Resizing along any axes, with a choice of filter and of how the two grids align."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.axes import distinct_axes
from dnnlfuse.graph.operators.resampling import Taps, cubic_weights, nearest_taps, resampled
from dnnlfuse.graph.operators.resizing import output_indices
from dnnlfuse.graph.registry import composite, contents
from dnnlfuse.graph.values import Array, Shape, Value

CROP = "tf_crop_and_resize"
_HALF = Fraction(1, 2)


@dataclass(frozen=True)
class _Positions:
    """Where each output lies among the inputs. Fractions, so that no rounding error decides a tie."""

    first: Fraction
    step: Fraction
    count: int

    def __add__(self, shift: Fraction) -> _Positions:
        return _Positions(self.first + shift, self.step, self.count)

    def floor(self) -> Array:
        return self._split()[0]

    def ceil(self) -> Array:
        return -_Positions(-self.first, -self.step, self.count).floor()

    def real(self) -> Array:
        return np.add(*self._split())

    def _split(self) -> tuple[Array, Array]:
        """The whole and the fractional parts."""
        unit = math.lcm(self.first.denominator, self.step.denominator)
        units = int(self.first * unit) + int(self.step * unit) * output_indices(self.count).astype(object)
        return (units // unit).astype(np.float64), (units % unit / unit).astype(np.float64)


@dataclass(frozen=True)
class _Axis:
    inputs: int
    outputs: int
    scale: Fraction
    """Not always outputs / inputs, since sizes are rounded."""
    start: Fraction = Fraction(0)
    end: Fraction = Fraction(1)
    """The part to crop, as fractions of the axis."""

    def edges(self) -> _Positions:
        return _Positions(Fraction(0), 1 / self.scale, self.outputs)

    def centres(self) -> _Positions:
        return self.edges() + (_HALF / self.scale - _HALF)

    def corners(self) -> _Positions:
        span = (self.end - self.start) * (self.inputs - 1)
        return _Positions(self.start * (self.inputs - 1), span / max(self.outputs - 1, 1), self.outputs)

    def cropped(self) -> _Positions:
        """A single output is the middle of the part."""
        corners = self.corners()
        return corners + corners.step / 2 if self.outputs == 1 else corners


ALIGNMENTS: dict[str, Callable[[_Axis], _Positions]] = {
    "half_pixel": _Axis.centres,
    "half_pixel_symmetric": lambda axis: axis.centres() + (axis.inputs - axis.outputs / axis.scale) / 2,
    "pytorch_half_pixel": lambda axis: axis.centres() if axis.outputs > 1 else axis.edges(),
    "align_corners": _Axis.corners,
    "asymmetric": _Axis.edges,
    "tf_half_pixel_for_nn": lambda axis: axis.centres() + _HALF,
    CROP: _Axis.cropped,
}

ROUNDINGS: dict[str, Callable[[_Axis, _Positions], Array]] = {
    "round_prefer_floor": lambda axis, at: (at + -_HALF).ceil(),
    "round_prefer_ceil": lambda axis, at: (at + _HALF).floor(),
    "floor": lambda axis, at: at.floor(),
    "ceil": lambda axis, at: at.ceil(),
    "ceil_if_shrinking": lambda axis, at: at.ceil() if axis.scale < 1 else at.floor(),
}

# The one scale that all axes share, given each one's own.
FITS: dict[str, Callable[[list[Fraction]], Fraction] | None] = {
    "stretch": None,
    "not_larger": min,
    "not_smaller": max,
}


@composite
def interpolate(
    build: Builder,
    x: Value,
    region: Value | None,
    scales: Value | None,
    sizes: Value | None,
    *,
    alignment: str,
    axes: Shape | None = None,
    fit: str = "stretch",
    outside: float = 0.0,
    rounding: str | None = None,
    **weighting: Any,
) -> Value:
    """With a `rounding`, an output copies the nearest input. Beyond the data, a crop gives `outside`."""
    chosen = range(x.rank) if axes is None else distinct_axes(axes, x.rank)
    found = _axes([x.shape[axis] for axis in chosen], fit, *contents(region, scales, sizes))
    changed = {
        at: axis
        for at, axis in zip(chosen, found, strict=True)
        if axis != _Axis(axis.inputs, axis.inputs, Fraction(1))
    }
    positions = {at: ALIGNMENTS[alignment](axis) for at, axis in changed.items()}
    if rounding:
        taps = {
            at: nearest_taps(ROUNDINGS[rounding](axis, positions[at]), axis.inputs)
            for at, axis in changed.items()
        }
        result = resampled(build, x, taps)
    else:
        taps = {at: _weighted_taps(axis, positions[at].real(), **weighting) for at, axis in changed.items()}
        result = _in_type_of(build, resampled(build, build("as_float", x, dtype="float64"), taps), x)
    for at, axis in changed.items() if alignment == CROP else ():
        inside = (positions[at].floor() >= 0) & (positions[at].ceil() <= axis.inputs - 1)
        if not inside.all():
            mask = build("along_axis", build.constant(inside), x, axis=at)
            result = build("where", mask, result, build("number_like", x, value=outside))
    return result


def _axes(
    shape: list[int],
    fit: str,
    region: list[float] | None,
    scales: list[float] | None,
    sizes: list[int] | None,
) -> list[_Axis]:
    if (sizes and scales) or len(scales or sizes or ()) != len(shape):
        raise ValueError(f"expected either {len(shape)} scales or as many sizes")
    if not all(0 < each < math.inf for each in [*shape, *(scales or ()), *(sizes or ())]):
        raise ValueError("expected some data, and positive scales or sizes")
    region = region or [0.0] * len(shape) + [1.0] * len(shape)
    if len(region) != 2 * len(shape) or not np.isfinite(region).all():
        raise ValueError(f"expected a region of {2 * len(shape)} finite numbers")
    if scales:
        ratios = list(map(_intended, scales))
        sizes = [int(np.float32(scale) * np.float32(old)) for scale, old in zip(scales, shape, strict=True)]
    else:
        ratios = [Fraction(int(new), old) for new, old in zip(sizes or (), shape, strict=True)]
        if shared := FITS[fit]:
            ratios = [shared(ratios)] * len(shape)
        sizes = [int(ratio * old + _HALF) for ratio, old in zip(ratios, shape, strict=True)]
    corners = list(map(_intended, region))
    columns = zip(shape, sizes, ratios, corners[: len(shape)], corners[len(shape) :], strict=True)
    return [_Axis(*column) for column in columns]


def _intended(number: float) -> Fraction:
    """The simple fraction that a float32 stands for, as 1.29999995 does for 13/10."""
    simple = (Fraction(number).limit_denominator(largest) for largest in (10, 100, 1000))
    return next((each for each in simple if np.float32(float(each)) == np.float32(number)), Fraction(number))


def _weighted_taps(
    axis: _Axis,
    positions: Array,
    *,
    cubic: float | None = None,
    antialias: bool = False,
    exclude_outside: bool = False,
) -> Taps:
    """`cubic` is the coefficient of Keys' filter; without it the filter is linear."""
    squeeze = min(float(axis.scale), 1) if antialias else 1
    radius = math.ceil((1 if cubic is None else 2) / squeeze)
    indices = np.floor(positions).astype(np.int64)[:, None] + np.arange(1 - radius, 1 + radius)
    distance = np.abs(indices - positions[:, None]) * squeeze
    weights = np.maximum(1 - distance, 0) if cubic is None else cubic_weights(distance, cubic)
    kept = np.clip(indices, 0, axis.inputs - 1)
    if exclude_outside:
        weights = weights * (kept == indices)
    totals = weights.sum(1, keepdims=True)
    return Taps(kept, weights / np.where(totals, totals, 1))


def _in_type_of(build: Builder, real: Value, model: Value) -> Value:
    if model.dtype.kind in "iu":
        limits = np.iinfo(model.dtype)
        real = build("clip", build("round_half_even", real), a_min=float(limits.min), a_max=float(limits.max))
    return build("cast_like", real, model)
