"""Operators that read no elements: at most, the shape of an input."""

from __future__ import annotations

import functools
import math

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value


def _dtype(attrs: Attributes) -> str:
    return attrs.dtype("dtype", None) or "float32"


def _number(attrs: Attributes, key: str, typed_key: str) -> float:
    """MXNet 2 may write a number once for each of three types, and say which of them counts."""
    if "value_type" not in attrs:
        return attrs.number(key)
    keys = [typed_key.format(kind) for kind in ("int", "uint", "double")]
    attrs.ignore(*keys)
    chosen = attrs.choice("value_type", dict(zip("012", keys, strict=True)))
    return attrs.number(chosen) if chosen == keys[2] else attrs.integer(chosen)


def _filled(value: float, zero_is_open: bool, build: Builder, attrs: Attributes) -> Value:
    """MXNet infers an open size, such as a state's batch, from the readers. Here it is 1, to broadcast."""
    open_sizes = (-1, 0) if zero_is_open and not attrs.numpy_shapes else (-1,)
    shape = tuple(1 if size in open_sizes else size for size in attrs.integers("shape", ()))
    if not shape and 0 in open_sizes:
        raise NotImplementedError("it does not state its shape")
    return build("full", shape=shape, value=value, dtype=_dtype(attrs))


translates("_zeros _zeros_without_dtype")(functools.partial(_filled, 0, True))
translates("_ones")(functools.partial(_filled, 1, True))
translates("_npi_zeros")(functools.partial(_filled, 0, False))
translates("_npi_ones")(functools.partial(_filled, 1, False))


@translates("_full")
def full(build: Builder, attrs: Attributes) -> Value:
    return _filled(attrs.number("value"), True, build, attrs)


@translates("_npi_full")
def np_full(build: Builder, attrs: Attributes) -> Value:
    return _filled(_number(attrs, "value", "{}_value"), False, build, attrs)


@translates("zeros_like _np_zeros_like")
def zeros_like(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("full_like", data, value=0)


@translates("ones_like _np_ones_like")
def ones_like(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("full_like", data, value=1)


@translates("_npi_full_like")
def full_like(build: Builder, attrs: Attributes, a: Value) -> Value:
    return build("full_like", a, value=attrs.number("fill_value"), dtype=attrs.dtype("dtype", None))


def _repeats(attrs: Attributes) -> int:
    if (repeats := attrs.integer("repeat", 1)) < 1:
        raise ValueError("its repeat is not positive")
    return repeats


@translates("_arange _npi_arange")
def arange(build: Builder, attrs: Attributes) -> Value:
    start, step = attrs.number("start"), attrs.number("step", 1)
    if attrs.flag("infer_range") and "stop" not in attrs:
        raise NotImplementedError("infer_range leaves its length open; give it a stop, or use arange_like")
    if not step:
        raise ValueError("its step is 0")
    start, stop = (start, attrs.number("stop")) if "stop" in attrs else (0, start)
    count = max(0, math.ceil((stop - start) / step))
    numbers = build("arange", count=count, dtype=_dtype(attrs), start=start, step=step)
    return build("repeat", numbers, axis=0, counts=(_repeats(attrs),))


@translates("_contrib_arange_like _npx_arange_like")
def arange_like(build: Builder, attrs: Attributes, data: Value) -> Value:
    start, step, axis = attrs.number("start", 0), attrs.number("step", 1), attrs.optional_integer("axis")
    return build("arange_like", data, axis=axis, start=start, step=step, repeats=_repeats(attrs))


def _evenly_spaced(build: Builder, attrs: Attributes) -> Value:
    start, stop = (_number(attrs, key, key + "_{}") for key in ("start", "stop"))
    count = attrs.integer("num")
    gaps = count - attrs.flag("endpoint", True)
    return build("arange", count=count, dtype="float64", start=start, step=(stop - start) / max(gaps, 1))


@translates("_linspace _npi_linspace")
def linspace(build: Builder, attrs: Attributes) -> Value:
    return build("cast", _evenly_spaced(build, attrs), dtype=_dtype(attrs))


@translates("_npi_logspace")
def logspace(build: Builder, attrs: Attributes) -> Value:
    powers = build("pow", build.constant(attrs.number("base", 10.0)), _evenly_spaced(build, attrs))
    return build("cast", powers, dtype=_dtype(attrs))


def _ones_by_diagonal(part: str, zero_is_unset: bool, build: Builder, attrs: Attributes) -> Value:
    rows = attrs.integer("N")
    columns = attrs.integer("M", rows)
    shape = (rows, rows if zero_is_unset and not columns else columns)
    mask = build("diagonal_mask", shape=shape, offset=attrs.integer("k", 0), part=part)
    return build("cast", mask, dtype=_dtype(attrs))


translates("_eye")(functools.partial(_ones_by_diagonal, "only", True))
translates("_npi_eye")(functools.partial(_ones_by_diagonal, "only", False))
translates("_npi_tri")(functools.partial(_ones_by_diagonal, "lower", False))


@translates("_npi_identity")
def identity_matrix(build: Builder, attrs: Attributes) -> Value:
    mask = build("diagonal_mask", shape=attrs.integers("shape"), offset=0, part="only")
    return build("cast", mask, dtype=_dtype(attrs))


@translates("shape_array _npx_shape_array")
def shape_array(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("shape_of", data)


@translates("size_array")
def size_array(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("scalar_as_vector", build("size_of", data))


@translates("_contrib_index_array")
def index_array(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("coordinates", data, axes=attrs.integers("axes") if "axes" in attrs else None)
