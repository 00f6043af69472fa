"""Copies, reshapes, and changes to the axes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_RESHAPE_CODES = {0: "copy", -2: "rest", -3: "merge", -4: "split"}
_NPX_RESHAPE_CODES = {-2: "copy", -3: "drop", -4: "rest", -5: "merge", -6: "split"}


def flat_without_axis(build: Builder, data: Value, axis: int | None) -> tuple[Value, int]:
    """Given no axis, MXNet works along all the elements in order."""
    return (build("reshape", data, shape=(-1,)), 0) if axis is None else (data, axis)


@translates("_copy identity _np_copy _npi_copy BlockGrad stop_gradient _npx_stop_gradient _CrossDeviceCopy")
def copy(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("identity", data)


@translates("cast_storage")
def cast_storage(build: Builder, attrs: Attributes, data: Value) -> Value:
    attrs.ignore("stype")  # Every tensor is dense here.
    return build("identity", data)


@translates("_identity_with_attr_like_rhs")
def copy_of_first(build: Builder, attrs: Attributes, lhs: Value, rhs: Value) -> Value:
    return build("identity", lhs)


@translates("amp_multicast _npi_amp_multicast")
def amp_multicast(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Sequence[Value]:
    attrs.ignore("num_outputs")
    return build.add("common_precision", [first, *rest], {"narrow": attrs.flag("cast_narrow")}, 1 + len(rest))


@translates("Flatten flatten _npx_batch_flatten")
def flatten(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("flatten", data)


def _coded_reshape(
    build: Builder, data: Value, shape: Sequence[int], codes: Mapping[int, str], reverse: bool
) -> Value:
    pending, rules = list(shape[::-1] if reverse else shape), []
    while pending:
        code = pending.pop(0)
        rule: tuple[int | str, ...] = (codes[code],) if code in codes else ("size", code)
        if rule == ("split",):
            rule, pending = ("split", *pending[:2]), pending[2:]
        rules.append(rule)
    return build("reshape_by_rules", data, rules=tuple(rules), reverse=reverse)


@translates("Reshape reshape")
def reshape(build: Builder, attrs: Attributes, data: Value) -> Value:
    shape, reverse = attrs.integers("shape", ()), attrs.flag("reverse")
    target, keep_highest = attrs.integers("target_shape", ()), attrs.flag("keep_highest")
    if not shape:
        if not target:
            raise ValueError("it has no target shape")
        sizes = [size or -1 for size in target]  # The old attribute marks the inferred size with 0.
        shape, reverse = (0 if keep_highest else sizes[0], *sizes[1:]), False
    return _coded_reshape(build, data, shape, _RESHAPE_CODES, reverse)


@translates("_npx_reshape _npi_reshape")
def npx_reshape(build: Builder, attrs: Attributes, data: Value) -> Value:
    attrs.choice("order", {"C": None}, "C")
    return _coded_reshape(build, data, attrs.integers("newshape"), _NPX_RESHAPE_CODES, attrs.flag("reverse"))


@translates("_np_reshape")
def np_reshape(build: Builder, attrs: Attributes, data: Value) -> Value:
    attrs.choice("order", {"C": None}, "C")
    return build("reshape", data, shape=attrs.integers("newshape"))


@translates("transpose _np_transpose _npi_transpose")
def transpose(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("transpose", data, axes=attrs.integers("axes", ()) or None)


@translates("reshape_like _npx_reshape_like")
def reshape_like(build: Builder, attrs: Attributes, lhs: Value, rhs: Value) -> Value:
    span, model_span = (
        (attrs.optional_integer(f"{side}_begin"), attrs.optional_integer(f"{side}_end"))
        for side in ("lhs", "rhs")
    )
    return build("reshape_like", lhs, rhs, span=span, model_span=model_span)


@translates("expand_dims _npi_expand_dims")
def expand_dims(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("expand_dims", data, axes=(attrs.integer("axis"),))


@translates("_np_squeeze _npi_squeeze")
def np_squeeze(build: Builder, attrs: Attributes, a: Value) -> Value:
    return build("squeeze", a, axes=attrs.integers("axis") if "axis" in attrs else None)


@translates("squeeze")
def squeeze(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("scalar_as_vector", np_squeeze(build, attrs, data))


def _at_least(rank: int, build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Sequence[Value]:
    attrs.ignore("num_args")
    return [build("at_least", data, rank=rank) for data in (first, *rest)]


for _rank in (1, 2, 3):
    translates(f"_np_atleast_{_rank}d _npi_atleast_{_rank}d")(functools.partial(_at_least, _rank))


@translates("SwapAxis swapaxes _npi_swapaxes")
def swap_axes(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("swap_axes", data, axes=(attrs.integer("dim1", 0), attrs.integer("dim2", 0)))


@translates("_np_moveaxis _npi_moveaxis")
def move_axes(build: Builder, attrs: Attributes, a: Value) -> Value:
    return build("move_axes", a, sources=attrs.integers("source"), targets=attrs.integers("destination"))


@translates("depth_to_space")
def depth_to_space(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("depth_to_space", data, block=attrs.integer("block_size"))


@translates("space_to_depth")
def space_to_depth(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("space_to_depth", data, block=attrs.integer("block_size"))
