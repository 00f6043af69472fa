"""Copies, reshapes and joins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value

_RESHAPE_CODES = {0: "copy", -2: "rest", -3: "merge", -4: "split"}
_NPX_RESHAPE_CODES = {-2: "copy", -3: "drop", -4: "rest", -5: "merge", -6: "split"}


@translates("_copy identity _np_copy _npi_copy BlockGrad stop_gradient _npx_stop_gradient _CrossDeviceCopy")
def copy(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("identity", data)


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


@translates("_npx_reshape")
def npx_reshape(build: Builder, attrs: Attributes, data: Value) -> Value:
    attrs.choice("order", {"C": None}, "C")
    return _coded_reshape(build, data, attrs.integers("newshape"), _NPX_RESHAPE_CODES, attrs.flag("reverse"))


@translates("_np_reshape _npi_reshape")
def np_reshape(build: Builder, attrs: Attributes, data: Value) -> Value:
    attrs.choice("order", {"C": None}, "C")
    return build("reshape", data, shape=attrs.integers("newshape"))


@translates("transpose _np_transpose _npi_transpose")
def transpose(build: Builder, attrs: Attributes, data: Value) -> Value:
    return build("transpose", data, axes=attrs.integers("axes", ()) or None)


@translates("Concat concat _rnn_param_concat _npi_rnn_param_concat")
def concat(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args")
    return build("concat", first, *rest, axis=attrs.integer("dim", 1))


@translates("_npi_concatenate")
def np_concatenate(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> Value:
    attrs.ignore("num_args")
    axis = attrs.integer("dim", attrs.integer("axis", 0))
    return build("concat", first, *rest, axis=axis)
