"""Ways to resize the height and width of an image, each spelled out as taps for `resample`."""

from __future__ import annotations

import operator

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.resampling import (
    Taps,
    TapsFor,
    enlarged,
    linear_taps,
    nearest_taps,
    resampled_to,
)
from dnnlfuse.graph.registry import composite, expect_rank
from dnnlfuse.graph.values import Array, Shape, Value
from dnnlfuse.sizes import derived, varies

LONGEST_SIDE = 2**20
_EXACT_IN_FLOAT32 = 2**24


def output_indices(outputs: int) -> Array:
    if not 1 <= outputs <= LONGEST_SIDE:
        raise ValueError(f"its output size of {outputs} is not between 1 and {LONGEST_SIDE}")
    return np.arange(outputs)


def scaled_size(size: int, scale: float) -> int:
    """Rounded down, in float32 as the frameworks compute it."""
    if float(scale).is_integer() and 0 <= size * int(scale) <= _EXACT_IN_FLOAT32:
        return size * int(scale)
    return derived(_in_float32, size, scale)[0]


def _in_float32(size: int, scale: float) -> tuple[int]:
    return (int(np.float32(size) * np.float32(scale)),)


def pixel_centres(inputs: int, outputs: int) -> Array:
    """Where the centre of each output lies among the inputs."""
    return np.asarray((output_indices(outputs) + 0.5) * (inputs / outputs) - 0.5)


def resized(build: Builder, x: Value, size: Shape, taps: TapsFor, first: int = 2) -> Value:
    """For composites. `size` is for the axes from `first` on."""
    changed = {axis: new for axis, new in enumerate(size, first) if new != x.shape[axis]}
    return resampled_to(build, x, {axis: (new, taps) for axis, new in changed.items()})


def repeating_taps(inputs: int, outputs: int) -> Taps:
    return nearest_taps(output_indices(outputs) * inputs // outputs, inputs)


@composite
def repeat_pixels(build: Builder, x: Value, model: Value, *, scale: int) -> Value:
    """`x`, enlarged by a whole factor to `scale` times the height and width of `model`."""
    expect_rank(4, x, model)
    size = tuple(side * scale for side in model.shape[2:])
    if any(new % old for new, old in zip(size, x.shape[2:], strict=True)):
        raise ValueError(f"the output size {size} is not a multiple of {x.shape[2:]}")
    factors = {axis: new // x.shape[axis] for axis, new in enumerate(size, 2)}
    return enlarged(build, x, factors) if varies(size) else resized(build, x, size, repeating_taps)


@composite
def resize_linear(build: Builder, x: Value, *, size: Shape, align_corners: bool) -> Value:
    """An axis that shrinks to one pixel keeps its first."""

    def taps(inputs: int, outputs: int) -> Taps:
        if align_corners or outputs == 1:
            return linear_taps(output_indices(outputs) * (inputs - 1) / max(outputs - 1, 1), inputs)
        return linear_taps(pixel_centres(inputs, outputs), inputs)

    expect_rank(2 + len(size), x)
    return resized(build, x, size, taps)


@composite
def resize_linear_like(build: Builder, x: Value, model: Value, *, align_corners: bool) -> Value:
    return build("resize_linear", x, size=model.shape[2:], align_corners=align_corners)


@composite
def resize_linear_by(
    build: Builder, x: Value, *, scales: tuple[float, ...], align_corners: bool, keep_odd: bool = False
) -> Value:
    """Sizes are rounded down. With `keep_odd`, the last pixel of an odd side is not scaled."""
    expect_rank(2 + len(scales), x)
    spares = [side % 2 * keep_odd for side in x.shape[2:]]
    sides = zip(x.shape[2:], spares, scales, strict=True)
    size = tuple(scaled_size(side - spare, scale) + spare for side, spare, scale in sides)
    return build("resize_linear", x, size=size, align_corners=align_corners)


@composite
def resize_linear_to_parity(
    build: Builder, x: Value, *, parity: int, step: int, align_corners: bool
) -> Value:
    """A side whose remainder by 2 is not `parity` changes by `step`."""
    size = tuple(side + step * ((side + parity) % 2) for side in x.shape[2:])
    return build("resize_linear", x, size=size, align_corners=align_corners)


def _covering_taps(inputs: int, outputs: int) -> Taps:
    """The mean of every input that an output overlaps at all."""
    index = output_indices(outputs)[:, None]
    starts, ends = index * inputs // outputs, -(-(index + 1) * inputs // outputs)
    indices = starts + np.arange((ends - starts).max())
    return Taps(np.minimum(indices, ends - 1), (indices < ends) / (ends - starts))


@composite
def adaptive_avg_pool(build: Builder, x: Value, *, size: Shape) -> Value:
    """One size stands for all spatial axes."""
    size = tuple(size) * (x.rank - 2) if len(size) == 1 else size
    expect_rank(2 + len(size), x)
    if all(side == 1 for side in size):
        return build("avg_pool", x)
    if varies(x.shape[2:]) or min(size) < 1 or any(map(operator.mod, x.shape[2:], size)):
        return resized(build, x, size, _covering_taps)
    kernel = tuple(old // new for old, new in zip(x.shape[2:], size, strict=True))
    return build("avg_pool", x, kernel=kernel, strides=kernel)
