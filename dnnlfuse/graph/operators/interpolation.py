"""Resizing along any axes, with a choice of filter and of how the two grids align."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.axes import distinct_axes
from dnnlfuse.graph.operators.resampling import (
    Taps,
    TapsFor,
    cubic_weights,
    enlarged,
    nearest_taps,
    resampled_to,
)
from dnnlfuse.graph.operators.resizing import output_indices, scaled_size
from dnnlfuse.graph.registry import composite, contents
from dnnlfuse.graph.values import Array, Shape, Value
from dnnlfuse.sizes import alike, varies

CROP = "tf_crop_and_resize"
_BY_CORNERS = ("align_corners", CROP)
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
    stated_scale: Fraction | None
    """Not always outputs / inputs, since sizes are rounded. None stands for just that."""
    start: Fraction = Fraction(0)
    end: Fraction = Fraction(1)
    """The part to crop, as fractions of the axis."""

    @property
    def scale(self) -> Fraction:
        return self.stated_scale or Fraction(self.outputs, self.inputs)

    @property
    def changes(self) -> bool:
        is_whole = self.start == 0 and self.end == 1
        return not (is_whole and self.stated_scale in (None, 1) and self.outputs == self.inputs)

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
    new = dict(zip(chosen, (axis.outputs for axis in found), strict=True))
    if any(size == 0 for size in new.values()):
        shape = tuple(new.get(at, size) for at, size in enumerate(x.shape))
        return build("full", shape=shape, value=0, dtype=x.dtype.name)
    changed = {at: axis for at, axis in zip(chosen, found, strict=True) if axis.changes}

    def taps_for(axis: _Axis) -> TapsFor:
        def taps(inputs: int, outputs: int) -> Taps:
            sized = replace(axis, inputs=inputs, outputs=outputs)
            positions = ALIGNMENTS[alignment](sized)
            if rounding:
                return nearest_taps(ROUNDINGS[rounding](sized, positions), inputs)
            return _weighted_taps(sized, positions.real(), **weighting)

        return taps

    axes_to = {at: (axis.outputs, taps_for(axis)) for at, axis in changed.items()}
    if rounding and alignment not in _BY_CORNERS and (factors := _repetitions(x, changed, taps_for)):
        result = enlarged(build, x, factors)
    elif rounding:
        result = resampled_to(build, x, axes_to)
    else:
        result = _in_type_of(build, resampled_to(build, build("as_float", x, dtype="float64"), axes_to), x)
    for at, axis in changed.items() if alignment == CROP else ():
        positions = replace(axis, inputs=int(axis.inputs), outputs=int(axis.outputs)).cropped()
        inside = (positions.floor() >= 0) & (positions.ceil() <= axis.inputs - 1)
        if not inside.all():
            mask = build("along_axis", build.constant(inside), x, axis=at)
            result = build("where", mask, result, build("number_like", x, value=outside))
    return result


def _repetitions(
    x: Value, changed: Mapping[int, _Axis], taps_for: Callable[[_Axis], TapsFor]
) -> dict[int, int] | None:
    """Where sizes vary, and each input is only repeated, no table is needed."""
    factors = {at: axis.outputs // axis.inputs for at, axis in changed.items()}
    if x.rank < 3 or not varies([x.shape[at] for at in changed]) or varies(factors):
        return None
    for axis, factor in zip(changed.values(), factors.values(), strict=True):
        if not (alike(axis.outputs, factor * axis.inputs) and axis.stated_scale in (None, factor)):
            return None
        # The taps of each input are alike, but for the first and the last.
        if not np.array_equal(taps_for(axis)(3, 3 * factor).indices.ravel(), np.arange(3).repeat(factor)):
            return None
    return factors


def _axes(
    shape: list[int],
    fit: str,
    region: list[float] | None,
    scales: list[float] | None,
    sizes: list[int] | None,
) -> list[_Axis]:
    if (sizes and scales) or len(scales or sizes or ()) != len(shape):
        raise ValueError(f"expected either {len(shape)} scales or as many sizes")
    scales = scales and list(map(float, scales))
    # An empty axis, such as a batch, may stay so.
    fits = (
        new > 0 if scales else (new > 0) == (old > 0)
        for old, new in zip(shape, scales or sizes or (), strict=True)
    )
    if not all(fits) or math.inf in (scales or ()) or any(size < 0 for size in sizes or ()):
        raise ValueError("expected some data, and positive scales or sizes")
    region = list(map(float, region or [0] * len(shape) + [1] * len(shape)))
    if len(region) != 2 * len(shape) or not np.isfinite(region).all():
        raise ValueError(f"expected a region of {2 * len(shape)} finite numbers")
    sizes = [size if varies(size) else int(size) for size in sizes or ()]
    ratios: Sequence[Fraction | None] = [None] * len(shape)
    if scales:
        ratios, sizes = list(map(_intended, scales)), list(map(scaled_size, shape, scales))
    elif shared := FITS[fit]:
        pairs = zip(sizes, shape, strict=True)
        ratio = shared([Fraction(int(new), int(old)) if old else Fraction(1) for new, old in pairs])
        ratios, sizes = [ratio] * len(shape), [int(ratio * int(old) + _HALF) for old in shape]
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
