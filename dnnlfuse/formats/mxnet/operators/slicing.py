"""Slices, splits and padding."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_MOST_PARTS = 1 << 16
_PAD_MODES = {mode: mode for mode in ("constant", "edge", "reflect", "symmetric", "maximum", "minimum")}


def _bounds(attrs: Attributes) -> tuple[tuple[int | None, ...], ...]:
    begin, end = attrs.bounds("begin"), attrs.bounds("end")
    step = attrs.bounds("step") or (None,) * len(begin)
    if not len(begin) == len(end) == len(step):
        raise ValueError("its begin, end and step differ in length")
    return tuple(zip(begin, end, step, strict=True))


@translates("slice crop _npi_slice _npx_slice")
def slice_(build: Builder, attrs: Attributes, data: Value) -> Value:
    bounds = _bounds(attrs)
    return build("slice", data, axes=tuple(range(len(bounds))), bounds=bounds)


@translates("_slice_assign _crop_assign _npi_slice_assign")
def slice_assign(build: Builder, attrs: Attributes, lhs: Value, rhs: Value) -> Value:
    return build("assign_slice", lhs, rhs, bounds=_bounds(attrs))


@translates("_slice_assign_scalar _crop_assign_scalar _npi_slice_assign_scalar")
def slice_assign_scalar(build: Builder, attrs: Attributes, data: Value) -> Value:
    return slice_assign(build, attrs, data, build.constant(attrs.number("scalar", 0)))


@translates("slice_axis")
def slice_axis(build: Builder, attrs: Attributes, data: Value) -> Value:
    start, stop = attrs.integer("begin"), attrs.optional_integer("end")
    return build("slice_within", data, axis=attrs.integer("axis"), start=start, stop=stop)


@translates("slice_like _npx_slice_like")
def slice_like(build: Builder, attrs: Attributes, data: Value, shape_like: Value) -> Value:
    return build("crop_like", data, shape_like, axes=attrs.integers("axes", ()) or None)


@translates("Crop")
def crop(build: Builder, attrs: Attributes, data: Value, *crop_like: Value) -> Value:
    attrs.ignore("num_args")
    offset, sizes = attrs.integers("offset", (0, 0)), attrs.integers("h_w", (0, 0))
    if len(crop_like) > 1 or len(offset) != 2 or not (crop_like or (len(sizes) == 2 and min(sizes) > 0)):
        raise ValueError("it needs an offset of two numbers, and either a positive h_w or one more input")
    starts = None if attrs.flag("center_crop") else offset
    if crop_like:
        return build("crop_like", data, *crop_like, axes=(2, 3), starts=starts)
    return build("crop", data, axes=(2, 3), sizes=sizes, starts=starts)


@translates("reverse flip")
def reverse(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("flip", data, axes=attrs.integers("axis"))


@translates("_npi_flip")
def np_flip(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("flip", data, axes=attrs.integers("axis") if "axis" in attrs else None)


@translates("_npi_rot90")
def rot90(build: Builder, attrs: Attributes, data: Value) -> Value:
    first, second = attrs.integers("axes", (0, 1))
    turns = attrs.integer("k", 1) % 4
    flipped = build("flip", data, axes=((), (second,), (first, second), (first,))[turns])
    return build("swap_axes", flipped, axes=(first, second)) if turns % 2 else flipped


@translates("_np_roll _npi_roll")
def roll(build: Builder, attrs: Attributes, data: Value) -> Value:
    shifts, axes = attrs.integers("shift"), attrs.integers("axis", ())
    rolled = data if axes else build("reshape", data, shape=(-1,))
    axes = axes or (0,)
    for axis, shift in zip(axes, shifts * len(axes) if len(shifts) == 1 else shifts, strict=True):
        rolled = build("roll", rolled, axis=axis, shift=shift)
    return build("reshape_like", rolled, data)


@translates("diag _np_diag _npi_diag")
def diag(build: Builder, attrs: Attributes, data: Value) -> Value:
    axes = (attrs.integer("axis1", 0), attrs.integer("axis2", 1))
    return build("diagonal_or_matrix", data, offset=attrs.integer("k", 0), axes=axes)


@translates("_np_diagflat _npi_diagflat")
def diagflat(build: Builder, attrs: Attributes, data: Value) -> Value:
    return diag(build, attrs, build("reshape", data, shape=(-1,)))


@translates("_np_diagonal _npi_diagonal")
def diagonal(build: Builder, attrs: Attributes, data: Value) -> Value:
    axes = (attrs.integer("axis1", 0), attrs.integer("axis2", 1))
    return build("diagonal", data, offset=attrs.integer("offset", 0), axes=axes)


def _triangle(part: str, build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("triangle", data, offset=attrs.integer("k", 0), part=part)


translates("_npi_tril")(functools.partial(_triangle, "lower"))
translates("_npi_triu")(functools.partial(_triangle, "upper"))


def _split(
    build: Builder, attrs: Attributes, op: str, data: Value, count: int, /, axis: int, **how: object
) -> Sequence[Value]:
    if not 1 <= count <= _MOST_PARTS:
        raise ValueError(f"it has {count} parts, expected 1 to {_MOST_PARTS}")
    parts = build.add(op, [data], {"axis": axis, **how}, count)
    if not attrs.flag("squeeze_axis"):
        return parts
    squeezed = [build("squeeze", part, axes=(axis,)) for part in parts]
    return squeezed if attrs.numpy_shapes else [build("scalar_as_vector", part) for part in squeezed]


@translates("SliceChannel split _npx_slice_channel")
def slice_channel(build: Builder, attrs: Attributes, data: Value) -> Sequence[Value]:
    count = attrs.integer("num_outputs")
    return _split(build, attrs, "split_evenly", data, count, attrs.integer("axis", 1), parts=count)


def _split_v2(fixed_axis: int | None, build: Builder, attrs: Attributes, data: Value) -> Sequence[Value]:
    stated_axis, starts = attrs.integer("axis", 1), attrs.integers("indices", ())
    axis = fixed_axis or stated_axis
    if count := attrs.integer("sections", 0):
        return _split(build, attrs, "split_evenly", data, count, axis, parts=count, exact=False)
    return _split(build, attrs, "split_at", data, len(starts), axis, starts=starts)


translates("_split_v2 _npi_split _npi_array_split")(functools.partial(_split_v2, None))
translates("_npi_hsplit")(functools.partial(_split_v2, 1))
translates("_npi_dsplit")(functools.partial(_split_v2, 2))


def _pairs(widths: Sequence[int]) -> tuple[tuple[int, int], ...]:
    if len(widths) % 2 or min(widths, default=0) < 0:
        raise ValueError("its pad_width needs two widths for each axis, none of them negative")
    return tuple(zip(widths[::2], widths[1::2], strict=True))


@translates("Pad pad _npx_pad")
def pad(build: Builder, attrs: Attributes, data: Value) -> Value:
    mode, value = attrs.choice("mode", _PAD_MODES), attrs.number("constant_value", 0)
    return build("pad", data, pads=_pairs(attrs.integers("pad_width")), mode=mode, value=value)


@translates("_npi_pad")
def np_pad(build: Builder, attrs: Attributes, data: Value) -> Value:
    attrs.choice("reflect_type", {"even": None}, "even")
    pads = _pairs([int(width) for width in re.findall(r"-?\d+", attrs.text("pad_width"))])
    value = attrs.number("constant_values", attrs.number("constant_value", 0))
    return build("pad", data, pads=pads, mode=attrs.choice("mode", _PAD_MODES, "constant"), value=value)
