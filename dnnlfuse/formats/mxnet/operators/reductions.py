"""Reductions. Where a NumPy form gives a scalar, the legacy form gives a vector of one element."""

from __future__ import annotations

from typing import Any

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.logic import filled
from dnnlfuse.formats.mxnet.operators.registry import Translate, translates
from dnnlfuse.graph import Builder, Value


def _legacy_extent(attrs: Attributes, key: str = "axis") -> dict[str, Any]:
    """An empty list of axes means all."""
    return {"axes": attrs.integers(key, ()) or None, "keep": attrs.flag("keepdims")}


def _numpy_extent(attrs: Attributes) -> dict[str, Any]:
    return {"axes": attrs.integers("axis") if "axis" in attrs else None, "keep": attrs.flag("keepdims")}


def _in_requested_type(build: Builder, attrs: Attributes, data: Value, otherwise: str) -> Value:
    """Cast as `dtype` says; without it, apply the operator `otherwise`."""
    dtype = attrs.dtype("dtype", None)
    return build("cast", data, dtype=dtype) if dtype else build(otherwise, data)


def _legacy(function: str, nan_as: float | None = None) -> Translate:
    def translate(build: Builder, attrs: Attributes, data: Value) -> Value:
        if nan_as is not None:
            data = filled(build, build("isnan", data), data, nan_as)
        extent = _legacy_extent(attrs)
        op = "reduce_others" if attrs.flag("exclude") and extent["axes"] else "reduce"
        return build("scalar_as_vector", build(op, data, function=function, **extent))

    return translate


def _numpy(function: str, preparation: str) -> Translate:
    def translate(build: Builder, attrs: Attributes, a: Value) -> Value:
        if "initial" in attrs:
            raise NotImplementedError("'initial' is not supported, as in MXNet")
        data = _in_requested_type(build, attrs, a, preparation)
        return build("reduce", data, function=function, **_numpy_extent(attrs))

    return translate


def _truth(function: str) -> Translate:
    return lambda build, attrs, data: build(
        "reduce", build("cast", data, dtype="bool"), function=function, **_numpy_extent(attrs)
    )


def _position(function: str) -> Translate:
    return lambda build, attrs, data: build(
        "arg_reduce",
        data,
        function=function,
        axis=attrs.optional_integer("axis"),
        keep=attrs.flag("keepdims"),
    )


def _legacy_position(function: str) -> Translate:
    def translate(build: Builder, attrs: Attributes, data: Value) -> Value:
        axis = attrs.optional_integer("axis")
        if axis == -1 and 0 < attrs.version < 905:  # It then meant no axis.
            axis = None
        found = build("arg_reduce", data, function=function, axis=axis, keep=attrs.flag("keepdims"))
        return build("scalar_as_vector", build("cast_like", found, data))

    return translate


translates("sum sum_axis")(_legacy("sum"))
translates("mean")(_legacy("mean"))
translates("prod")(_legacy("prod"))
translates("max max_axis")(_legacy("max"))
translates("min min_axis")(_legacy("min"))
translates("nansum")(_legacy("sum", nan_as=0))
translates("nanprod")(_legacy("prod", nan_as=1))
translates("argmax")(_legacy_position("max"))
translates("argmin")(_legacy_position("min"))
translates("_np_sum _npi_sum")(_numpy("sum", "count_booleans"))
translates("_np_prod _np_product _npi_prod")(_numpy("prod", "count_booleans"))
translates("_npi_mean")(_numpy("mean", "as_float"))
translates("_np_max _np_amax _npi_max _npi_amax")(_numpy("max", "identity"))
translates("_np_min _np_amin _npi_min _npi_amin")(_numpy("min", "identity"))
translates("_np_any _np_sometrue _npi_any")(_truth("max"))
translates("_np_all _npi_all")(_truth("min"))
translates("_npi_argmax")(_position("max"))
translates("_npi_argmin")(_position("min"))


@translates("argmax_channel")
def argmax_channel(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("cast_like", build("arg_reduce", data, function="max", axis=1), data)


@translates("_square_sum")
def square_sum(build: Builder, attrs: Attributes, data: Value) -> Any:
    return _legacy("sum")(build, attrs, build("square", data))


@translates("norm _npx_norm")
def norm(build: Builder, attrs: Attributes, data: Value) -> Value:
    order, dtype = attrs.choice("ord", {"1": 1, "2": 2}, "2"), attrs.dtype("out_dtype", None)
    result = build("norm", build("as_float", data, dtype="float64"), order=order, **_legacy_extent(attrs))
    result = build("cast", result, dtype=dtype) if dtype else build("cast_like", result, data)
    return build("scalar_as_vector", result)


@translates("_npi_norm")
def numpy_norm(build: Builder, attrs: Attributes, data: Value) -> Value:
    """`flag` is -2 for the norm of all elements, and 1 for Frobenius's."""
    extent, flag, order = _numpy_extent(attrs), attrs.integer("flag", -1), attrs.number("ord", 2.0)
    axes = len(extent["axes"] or ())
    if not (axes == 1 or (order == 2 and (axes, flag) in ((0, -2), (2, 1)))):
        raise NotImplementedError("only vector norms along an axis and the Frobenius norm are supported")
    return build("norm", data, order=order, **extent)


@translates("moments")
def moments(build: Builder, attrs: Attributes, data: Value) -> list[Value]:
    extent = _legacy_extent(attrs, "axes")
    results = build("reduce", data, function="mean", **extent), build("variance", data, **extent)
    return [build("scalar_as_vector", result) for result in results]


@translates("_npi_var")
def variance(build: Builder, attrs: Attributes, a: Value) -> Value:
    data = _in_requested_type(build, attrs, a, "as_float")
    return build("variance", data, correction=attrs.integer("ddof", 0), **_numpy_extent(attrs))


@translates("_npi_std")
def standard_deviation(build: Builder, attrs: Attributes, a: Value) -> Value:
    return build("sqrt", variance(build, attrs, a))


@translates("cumsum _np_cumsum _npi_cumsum")
def cumsum(build: Builder, attrs: Attributes, a: Value) -> Value:
    data, axis = _in_requested_type(build, attrs, a, "count_booleans"), attrs.optional_integer("axis")
    return build("cumsum", build("reshape", data, shape=(-1,)) if axis is None else data, axis=axis or 0)


@translates("L2Normalization")
def l2_normalization(build: Builder, attrs: Attributes, data: Value) -> Value:
    modes = {
        "instance": ("reduce_others", (0,)),
        "channel": ("reduce", (1,)),
        "spatial": ("reduce_others", (0, 1)),
    }
    op, axes = attrs.choice("mode", modes, "instance")
    total = build(op, build("square", data), function="sum", axes=axes, keep=True)
    return build("div", data, build("sqrt", build("add_scalar", total, scalar=attrs.number("eps", 1e-10))))
