"""Lookups, and picking or placing elements by index."""

from __future__ import annotations

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_MODES = {mode: mode for mode in ("clip", "wrap", "raise")}


@translates("Embedding _npx_embedding _contrib_SparseEmbedding")
def embedding(build: Builder, attrs: Attributes, data: Value, weight: Value) -> Value:
    attrs.ignore("dtype", "sparse_grad", "deterministic")  # The type is the weight's.
    shape = (attrs.integer("input_dim"), attrs.integer("output_dim"))
    return build("gather", build("checked", weight, role="weight", shape=shape), data, axis=0, mode="clip")


@translates("take _npi_take")
def take(build: Builder, attrs: Attributes, a: Value, indices: Value) -> Value:
    mode = attrs.choice("mode", _MODES, "clip")
    return build("gather", a, indices, axis=attrs.integer("axis", 0), mode=mode)


@translates("batch_take")
def batch_take(build: Builder, attrs: Attributes, a: Value, indices: Value) -> Value:
    return build("reshape_like", build("pick", a, indices, axis=-1, mode="clip"), indices)


@translates("pick _npx_pick choose_element_0index")
def pick(build: Builder, attrs: Attributes, data: Value, index: Value) -> Value:
    if (axis := attrs.integer_or_none("axis", -1)) is None:
        raise NotImplementedError("it needs an axis")
    mode, keep = attrs.choice("mode", _MODES, "clip"), attrs.flag("keepdims")
    return build("scalar_as_vector", build("pick", data, index, axis=axis, mode=mode, keep=keep))


@translates("one_hot _npx_one_hot")
def one_hot(build: Builder, attrs: Attributes, indices: Value) -> Value:
    values = build.constant([attrs.number("off_value", 0), attrs.number("on_value", 1)])
    values = build("cast", values, dtype=attrs.dtype("dtype", "float32"))
    return build("one_hot", indices, values, depth=attrs.integer("depth"))


def _coordinates_last(build: Builder, indices: Value) -> Value:
    return build("move_axes", indices, sources=(0,), targets=(-1,))


@translates("gather_nd _npi_gather_nd _npx_gather_nd")
def gather_nd(build: Builder, attrs: Attributes, data: Value, indices: Value) -> Value:
    return build("gather_nd", data, _coordinates_last(build, indices))


@translates("scatter_nd")
def scatter_nd(build: Builder, attrs: Attributes, data: Value, indices: Value) -> Value:
    zeros = build("full", shape=attrs.integers("shape"), value=0, dtype="float32")
    return build("scatter_nd", build("cast_like", zeros, data), _coordinates_last(build, indices), data)


@translates("_contrib_index_copy")
def index_copy(
    build: Builder, attrs: Attributes, old_tensor: Value, index_vector: Value, new_tensor: Value
) -> Value:
    return build("scatter_nd", old_tensor, build("expand_dims", index_vector, axes=(1,)), new_tensor)


def _stated_shape(attrs: Attributes) -> tuple[int, ...]:
    shape = attrs.integers("shape")
    if min(shape, default=0) < 1:
        raise NotImplementedError("every size in its shape must be stated")
    return shape


@translates("_ravel_multi_index ravel_multi_index")
def ravel_multi_index(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("ravel_index", data, shape=_stated_shape(attrs))


@translates("_unravel_index unravel_index _npi_unravel_index")
def unravel_index(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("unravel_index", data, shape=_stated_shape(attrs))
