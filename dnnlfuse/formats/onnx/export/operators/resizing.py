"""Resizing. Where ONNX's Resize has no such form, gathers and products do the work."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.traced import Traced, counting, traced
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes, writes_if_needed
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.operators.images import FIXED_POINT_ONE
from dnnlfuse.graph.operators.interpolation import CROP
from dnnlfuse.graph.operators.resampling import by_axis
from dnnlfuse.sizes import alike, larger, smaller, varies

_USUAL_ALIGNMENTS = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


@writes("interpolate")
def interpolate(
    out: Writer,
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
    cubic: float | None = None,
    antialias: bool = False,
    exclude_outside: bool = False,
) -> Value:
    region, scales, sizes = (
        part if part and not alike(part.type.size, 0) else None for part in (region, scales, sizes)
    )
    is_usual = alignment in _USUAL_ALIGNMENTS and fit == "stretch" and not (cubic or antialias)
    is_known = not varies(x.shape) and all(part.constant for part in (region, scales, sizes) if part)
    if is_known and not (
        is_usual and x.dtype.kind == "f" and _suits_resize(x, scales, sizes, axes, rounding)
    ):
        raise SizesNeeded  # So it is spelled out as gathers, on which all runtimes agree.
    is_copied = rounding and x.dtype in (np.uint8, np.int8, np.int32)
    if x.dtype.kind in "iu" and x.dtype.itemsize > 2 and not is_copied:  # float32 would not hold them.
        raise SizesNeeded
    if rounding == "ceil_if_shrinking":
        assert scales
        for bound, way in (("max_scalar", "floor"), ("min_scalar", "ceil")):
            part = out(bound, scales, scalar=1)
            if not (part.constant and (part.array() == 1).all()):
                x = out("interpolate", x, None, part, None, alignment=alignment, rounding=way)
        return x
    if alignment == "tf_half_pixel_for_nn":  # Later opsets lack it. It lies half a pixel further on.
        if rounding != "floor":
            raise SizesNeeded
        alignment, rounding = "half_pixel", "round_prefer_ceil"
    out.require_opset(
        19 if alignment == "half_pixel_symmetric" else 18 if axes or antialias or fit != "stretch" else 17
    )
    chosen = [axis % x.rank for axis in axes or range(x.rank)]
    result = out.emit(
        "Resize",
        x if is_copied else out.cast(x, np.float32),
        region if alignment == CROP else None,
        scales,
        sizes,
        mode="nearest" if rounding else "linear" if cubic is None else "cubic",
        nearest_mode=rounding,
        coordinate_transformation_mode=alignment,
        cubic_coeff_a=cubic and float(cubic),
        exclude_outside=int(exclude_outside) or None,
        antialias=int(antialias) or None,
        extrapolation_value=float(outside) or None,
        keep_aspect_ratio_policy=None if fit == "stretch" else fit,
        axes=axes and chosen,
    )
    shape: list[int | None] = [None if axis in chosen else size for axis, size in enumerate(x.shape)]
    if sizes and not scales and fit == "stretch" and (sizes.constant or sizes.sizes):
        for axis, size in zip(chosen, out.elements(sizes), strict=True):
            shape[axis] = size
    elif scales and scales.constant and alignment != CROP:
        for axis, scale in zip(chosen, scales.array().tolist(), strict=True):
            shape[axis] = x.shape[axis] * int(scale) if scale.is_integer() else None
    return _in_type_of(out, out.value(result, shape), x)


def _suits_resize(
    x: Value, scales: Value | None, sizes: Value | None, axes: Shape | None, rounding: str | None
) -> bool:
    """ONNX Runtime interpolates the sides of an image only. Its float32 may round a tie to another pixel."""
    given = scales or sizes
    if axes or not given or not x.type.size:
        return False
    factors = given.array() / (1 if scales else np.array(x.shape))
    return bool(not (factors % 1).any() if rounding else x.rank in (4, 5) and (factors[:2] == 1).all())


def _in_type_of(out: Writer, result: Value, x: Value) -> Value:
    if x.dtype.kind in "iu" and result.dtype.kind == "f":
        limits = np.iinfo(x.dtype)
        result = out("clip", out("round_half_even", result), a_min=float(limits.min), a_max=float(limits.max))
    return out.cast(result, x.dtype)


def _resize(out: Writer, x: Value, size: Sequence[int], first: int, **attrs: Any) -> Value:
    shape = (*x.shape[:first], *size, *x.shape[first + len(size) :])
    return out.value(out.emit("Resize", x, None, None, out.vector(shape), **attrs), shape)


@writes("resize_linear")
def resize_linear(out: Writer, x: Value, *, size: Shape, align_corners: bool) -> Value:
    mode = "align_corners" if align_corners else "pytorch_half_pixel"
    return _resize(out, x, size, 2, mode="linear", coordinate_transformation_mode=mode)


@writes_if_needed("resize_linear_by")
def resize_linear_by(
    out: Writer, x: Value, *, scales: tuple[float, ...], align_corners: bool, keep_odd: bool = False
) -> Value:
    size = []
    for side, scale in zip(x.shape[2:], scales, strict=True):
        spare = side % 2 * keep_odd
        scaled = out("mul_scalar", out.number(side - spare, np.float32), scalar=scale)
        size.append(out.elements(out.cast(scaled, np.int64))[0] + spare)
    return out("resize_linear", x, size=tuple(size), align_corners=align_corners)


@writes("repeat_pixels")
def repeat_pixels(out: Writer, x: Value, model: Value, *, scale: int) -> Value:
    """From the pixels' centres, which rounding errors cannot move into a neighbour."""
    size = [side * scale for side in model.shape[2:]]
    return _resize(out, x, size, 2, mode="nearest", coordinate_transformation_mode="half_pixel")


def _averaged(out: Writer, x: Value, axis: int, shares: Traced) -> Value:
    """`shares` are (inputs, outputs), in any unit."""
    shares = shares.astype(x.dtype if x.dtype == np.float64 else np.float32)
    weights = shares / shares.through("reduce", function="sum", axes=(0,))
    lines = out("swap_axes", out.cast(x, weights.value.dtype), axes=(axis, -1))
    return out("swap_axes", out("matmul", lines, weights.value), axes=(axis, -1))


def _covered(out: Writer, inputs: int, outputs: int) -> Any:
    """How much of each input each output covers, as (inputs, outputs). Each input is `outputs` long."""
    first, start = counting(out, inputs)[:, None] * outputs, counting(out, outputs) * inputs
    return np.maximum(np.minimum(first + outputs, start + inputs) - np.maximum(first, start), 0)


@writes_if_needed("adaptive_avg_pool")
def adaptive_avg_pool(out: Writer, x: Value, *, size: Shape) -> Value:
    result = x
    for axis, side in enumerate(tuple(size) * (x.rank - 2) if len(size) == 1 else size, 2):
        result = _averaged(out, result, axis, _covered(out, x.shape[axis], side) > 0)
    return out.cast(result, x.dtype)


@writes_if_needed("crop_picture")
def crop_picture(out: Writer, x: Value, *, corner: Shape, size: Shape) -> Value:
    return out("crop", x, axes=(x.rank - 3, x.rank - 2), sizes=size, starts=corner)


@writes_if_needed("resize_picture")
def resize_picture(out: Writer, x: Value, *, size: Shape, method: str) -> Value:
    first = x.rank - 3
    old = x.shape[first:-1]
    if len(size) == 1:
        size = tuple(side * size[0] // larger(smaller(*old), 1) for side in old)
    axes = list(enumerate(zip(old, size, strict=True), first))
    if method == "nearest":
        for axis, sides in axes:
            inputs, outputs = traced(out, *(out.number(side, np.float64) for side in sides))
            places = counting(out, sides[1], np.float64) * (1 / (outputs / inputs))
            x = out("gather", x, places.value, axis=axis, mode="clip")
        return x
    if x.dtype.kind != "f" and x.dtype != np.uint8:
        raise NotImplementedError(f"a picture of {x.dtype} cannot be interpolated")
    if x.dtype == np.uint8 and method == "linear":
        return out("interpolate_bytes", x, *(_fixed_point_taps(out, *sides) for _, sides in axes))
    real = out("as_float", x)
    if method == "area":
        for axis, (inputs, outputs) in axes:
            shrinks = out("less_equal", out.number(outputs, np.int64), out.number(inputs, np.int64))
            real = _averaged(out, out.provided(shrinks, real), axis, _covered(out, inputs, outputs))
    else:  # ONNX Runtime's cubic filter takes the last two axes only.
        planes = out(
            "reshape", out("move_axes", real, sources=(-1,), targets=(first,)), shape=(-1, x.shape[-1], *old)
        )
        planes = _resize(out, planes, size, 2, mode=method, coordinate_transformation_mode="half_pixel")
        real = out(
            "reshape",
            out("transpose", planes, axes=(0, 2, 3, 1)),
            shape=(*x.shape[:first], *size, x.shape[-1]),
        )
    if x.dtype == np.uint8:
        real = out("clip", out("add_scalar", real, scalar=0.5), a_min=0, a_max=255)
    return out.cast(real, x.dtype)


def _fixed_point_taps(out: Writer, inputs: int, outputs: int) -> Value:
    """As the composite's own, but computed by the call."""
    ratio = Traced(out, out.number(inputs, np.float64)) / outputs
    positions = ((counting(out, outputs, np.float64) + 0.5) * ratio - 0.5).astype(np.float32)
    left = np.floor(positions)
    neighbours = (np.clip(left + step, 0, inputs - 1) for step in (0, 1))
    weights = (np.rint(share * FIXED_POINT_ONE) for share in (1 - (positions - left), positions - left))
    return out.cast(out("stack", *(row.value for row in (*neighbours, *weights)), axis=0), np.int32)


@writes("interpolate_bytes")
def interpolate_bytes(out: Writer, x: Value, rows: Value, columns: Value) -> Value:
    """No term is negative, so a division drops bits as a shift does."""
    pixels, down, across = traced(out, x, rows, columns, dtype=np.int32)
    left, right = (
        pixels.through("gather", across[side], axis=-2) * across[2 + side, :, None] for side in (0, 1)
    )
    lines = (left + right) / 2**4
    above, below = (
        lines.through("gather", down[side], axis=-3) * down[2 + side, :, None, None] / 2**16
        for side in (0, 1)
    )
    return out.cast(((above + below + 2) / 4).value, x.dtype)


@writes("resample")
def resample(out: Writer, x: Value, *taps: Value | None, axes: Shape) -> Operand:
    for axis, indices, weights in by_axis(axes, taps):
        terms = [out("gather", x, out.constant(column), axis=axis) for column in indices.array().T]
        if weights:
            factors = (out("along_axis", out.constant(w, x.dtype), x, axis=axis) for w in weights.array().T)
            terms = [out("mul", term, factor) for term, factor in zip(terms, factors, strict=True)]
        x = functools.reduce(functools.partial(out, "add"), terms)
    return x
