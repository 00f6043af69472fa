"""Joining, broadcasting and repeating."""

from __future__ import annotations

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.formats.mxnet.operators.shapes import flat_without_axis
from dnnlfuse.graph import Builder, Value


def _may_be_open(part: Value) -> bool:
    """Whether this looks like a `_zeros` state whose batch size the file leaves open, so that it is 1."""
    return part.constant is not None and 1 in part.shape and not part.array().any()


@translates("Concat concat _rnn_param_concat _npi_rnn_param_concat")
def concat(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args")
    parts, axis = [first, *rest], attrs.integer("dim", 1)
    if fed := next((part for part in parts if not part.constant), None):
        parts = [build("fit_beside", part, fed, axis=axis) if _may_be_open(part) else part for part in parts]
    return build("concat", *parts, axis=axis)


@translates("_npi_concatenate")
def np_concatenate(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args")
    default = 1 if attrs.version >= 20000 else 0  # MXNet 2 made it an alias of Concat.
    axis = attrs.integer_or_none("dim", attrs.integer_or_none("axis", default))
    parts = [flat_without_axis(build, part, axis)[0] for part in (first, *rest)]
    return build("concat", *parts, axis=axis or 0)


@translates("stack _npi_stack")
def stack(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args")
    return build("stack", first, *rest, axis=attrs.integer("axis", 0))


@translates("_npi_vstack")
def vstack(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args")
    return build("concat", *(build("at_least", part, rank=2) for part in (first, *rest)), axis=0)


@translates("_npi_dstack")
def dstack(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args", "dim")  # MXNet takes a dim here and in hstack, and never reads it.
    return build("concat", *(build("at_least", part, rank=3) for part in (first, *rest)), axis=2)


@translates("_npi_hstack")
def hstack(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args", "dim")
    return build("side_by_side", first, *rest)


@translates("_npi_column_stack")
def column_stack(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args")
    return build("side_by_side", first, *rest, as_columns=True)


@translates("broadcast_axis broadcast_axes")
def broadcast_axis(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("expand_axes", data, axes=attrs.integers("axis", ()), sizes=attrs.integers("size", ()))


@translates("broadcast_to")
def broadcast_to(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("expand", data, shape=tuple(size or None for size in attrs.integers("shape")))


@translates("_npi_broadcast_to _np_broadcast_to")
def np_broadcast_to(build: Builder, attrs: Attributes, array: Value) -> Value:
    return build(
        "expand", array, shape=tuple(None if size == -2 else size for size in attrs.integers("shape"))
    )


@translates("broadcast_like _npx_broadcast_like")
def broadcast_like(build: Builder, attrs: Attributes, lhs: Value, rhs: Value) -> Value:
    axes, model_axes = attrs.integers("lhs_axes", ()), attrs.integers("rhs_axes", ())
    return build("expand_like", lhs, rhs, axes=axes if axes and model_axes else None, model_axes=model_axes)


@translates("tile _npi_tile")
def tile(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("tile", data, counts=attrs.integers("reps"))


@translates("repeat _np_repeat _npi_repeat _npi_repeats")
def repeat(build: Builder, attrs: Attributes, data: Value) -> Value:
    data, axis = flat_without_axis(build, data, attrs.optional_integer("axis"))
    return build("repeat", data, axis=axis, counts=attrs.integers("repeats"))
