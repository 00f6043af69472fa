"""Resizing along any axes, with a choice of filter and of how the two grids align."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnlfuse.graph.operators.axes import distinct_axes
from dnnlfuse.graph.operators.registry import composite, contents
from dnnlfuse.graph.operators.resampling import Taps, cubic_weights, nearest_taps, resampled
from dnnlfuse.graph.operators.resizing import output_indices
from dnnlfuse.graph.values import Array, Shape, Value

if TYPE_CHECKING:
    from dnnlfuse.graph.builder import Builder

CROP = "tf_crop_and_resize"


@dataclass(frozen=True)
class _Axis:
    inputs: int
    outputs: int
    scale: float
    """Not always outputs / inputs, since sizes are rounded."""
    start: float
    end: float
    """The part to crop, as fractions of the axis."""

    def centres(self, index: Array) -> Array:
        return (index + 0.5) / self.scale - 0.5

    def corners(self, index: Array) -> Array:
        return np.asarray(index * (self.inputs - 1) / max(self.outputs - 1, 1))

    def cropped(self, index: Array) -> Array:
        if self.outputs == 1:
            return np.full_like(index, (self.start + self.end) / 2 * (self.inputs - 1))
        return self.start * (self.inputs - 1) + self.corners(index * (self.end - self.start))


# Where each output lies among the inputs.
ALIGNMENTS: dict[str, Callable[[_Axis, Array], Array]] = {
    "half_pixel": _Axis.centres,
    "half_pixel_symmetric": lambda axis, i: axis.centres(i) + (axis.inputs - axis.outputs / axis.scale) / 2,
    "pytorch_half_pixel": lambda axis, i: axis.centres(i) if axis.outputs > 1 else i,
    "align_corners": _Axis.corners,
    "asymmetric": lambda axis, i: i / axis.scale,
    "tf_half_pixel_for_nn": lambda axis, i: (i + 0.5) / axis.scale,
    CROP: _Axis.cropped,
}

ROUNDINGS: dict[str, Callable[[_Axis, Array], Array]] = {
    "round_prefer_floor": lambda axis, at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda axis, at: np.floor(at + 0.5),
    "floor": lambda axis, at: np.floor(at),
    "ceil": lambda axis, at: np.ceil(at),
    "ceil_if_shrinking": lambda axis, at: np.ceil(at) if axis.scale < 1 else np.floor(at),
}

# The one scale that all axes share, given each one's own.
FITS: dict[str, Callable[[list[float]], float] | None] = {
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
        if axis != _Axis(axis.inputs, axis.inputs, 1, 0, 1)
    }
    # ONNX Runtime settles in float32 on which side of a border a pixel lies.
    dtype = np.float32 if rounding or alignment == CROP else np.float64
    positions = {
        at: ALIGNMENTS[alignment](axis, output_indices(axis.outputs).astype(dtype))
        for at, axis in changed.items()
    }
    if rounding:
        taps = {
            at: nearest_taps(ROUNDINGS[rounding](axis, positions[at]), axis.inputs)
            for at, axis in changed.items()
        }
        result = resampled(build, x, taps)
    else:
        taps = {at: _weighted_taps(axis, positions[at], **weighting) for at, axis in changed.items()}
        result = _in_type_of(build, resampled(build, build("as_float", x, dtype="float64"), taps), x)
    for at, axis in changed.items():
        inside = (positions[at] >= 0) & (positions[at] <= axis.inputs - 1)
        if alignment == CROP and not inside.all():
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
    if len(region) != 2 * len(shape):
        raise ValueError(f"expected a region of {2 * len(shape)} numbers")
    scales = scales or [new / old for new, old in zip(sizes or (), shape, strict=True)]
    if not sizes:
        sizes = [int(np.float32(scale) * np.float32(old)) for scale, old in zip(scales, shape, strict=True)]
    elif shared := FITS[fit]:
        scales = [shared(scales)] * len(shape)
        sizes = [int(scales[0] * old + 0.5) for old in shape]
    columns = zip(shape, sizes, scales, region[: len(shape)], region[len(shape) :], strict=True)
    return [_Axis(*column) for column in columns]


def _weighted_taps(
    axis: _Axis,
    positions: Array,
    *,
    cubic: float | None = None,
    antialias: bool = False,
    exclude_outside: bool = False,
) -> Taps:
    """`cubic` is the coefficient of Keys' filter; without it the filter is linear."""
    squeeze = min(axis.scale, 1) if antialias else 1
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
