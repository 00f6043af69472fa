"""Batches of sequences. Without `use_sequence_length`, each fills the whole time axis."""

from __future__ import annotations

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.operators.registry import translates
from dnnlfuse.graph import Builder, Value


def _lengths(attrs: Attributes, sequence_length: Value | None) -> Value | None:
    if not attrs.flag("use_sequence_length"):
        return None
    if sequence_length is None:
        raise ValueError("use_sequence_length needs a second input, the lengths")
    return sequence_length


@translates("SequenceMask _npx_sequence_mask")
def sequence_mask(
    build: Builder, attrs: Attributes, data: Value, sequence_length: Value | None = None
) -> Value:
    axis, value = attrs.integer("axis", 0), attrs.number("value", 0)
    if lengths := _lengths(attrs, sequence_length):
        return build("mask_sequences", data, lengths, time_axis=axis, value=value)
    return build("identity", data)


@translates("SequenceLast _npx_sequence_last")
def sequence_last(
    build: Builder, attrs: Attributes, data: Value, sequence_length: Value | None = None
) -> Value:
    axis = attrs.integer("axis", 0)
    if lengths := _lengths(attrs, sequence_length):
        return build("last_steps", data, lengths, time_axis=axis)
    return build("squeeze", build("slice_within", data, axis=axis, start=-1, stop=None), axes=(axis,))


@translates("SequenceReverse _npx_sequence_reverse")
def sequence_reverse(
    build: Builder, attrs: Attributes, data: Value, sequence_length: Value | None = None
) -> Value:
    axis = attrs.integer("axis", 0)
    if lengths := _lengths(attrs, sequence_length):
        return build("reverse_sequences", data, lengths, time_axis=axis)
    return build("flip", data, axes=(axis,))
