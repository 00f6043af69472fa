"""The operators that take or give sequences and optionals. `SequenceMap` has a body in the standard."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.containers import (
    Held,
    Listed,
    Maybe,
    Packed,
    Split,
    as_maybe,
    mapped,
    packed,
    values_in,
)
from dnnlfuse.formats.onnx.tensors import dtype_of
from dnnlfuse.formats.translators import Translators
from dnnlfuse.graph import Builder, Value

CONTAINER_TRANSLATORS = Translators()
# As other translations, but that their first input and their results may be containers.
_translates: Callable[[str], Callable[[Any], Any]] = CONTAINER_TRANSLATORS.declare
TAKING_TENSORS = ("SequenceConstruct", "SplitToSequence")
"""Of these, the first input is a tensor too."""


def _known_index(sequence: Listed, position: Value, beyond: int = 0) -> int | None:
    """A position out of range is left to the call, which may never come to this node."""
    count, known = len(sequence.items), position.scalar()
    if known is None or not -count <= known < count + beyond:
        return None
    return int(known) + (count if known < 0 else 0)


@_translates("SequenceEmpty")
def empty(build: Builder, attrs: Attributes) -> list[Held]:
    return [Listed((), attrs.dtype_or("dtype", "float32"))]


@_translates("SequenceConstruct")
def construct(build: Builder, attrs: Attributes, first: Value, *rest: Value) -> list[Held]:
    return [Listed((first, *rest))]


@_translates("SplitToSequence")
def split_to_sequence(build: Builder, attrs: Attributes, x: Value, split: Value | None = None) -> list[Held]:
    axis, keep = attrs.integer("axis", 0), attrs.flag("keepdims", True)
    if split and split.constant and split.rank == 1 and split.type.size:
        sizes = tuple(split.array().tolist())
        return [Listed(build.add("split", [x], {"axis": axis, "sizes": sizes}, len(sizes)))]
    if split and split.constant and not split.rank:
        return [Split(x, None, axis, keep) if split.scalar() == 1 else Split(x, split, axis, keep=True)]
    return [Split(x, split, axis, keep)]


@_translates("SequenceLength")
def length(build: Builder, attrs: Attributes, sequence: Held) -> Value:
    if isinstance(sequence, Listed):
        return build.constant(len(sequence.items), np.int64)
    rows = (
        build("part_lengths", sequence.whole, sequence.lengths, axis=sequence.axis)
        if isinstance(sequence, Split)
        else packed(build, sequence).table
    )
    return build("gather_or_slice", build("shape_of", rows), build.constant(0, np.int64), axis=0)


@_translates("SequenceAt")
def at(build: Builder, attrs: Attributes, sequence: Held, position: Value) -> Value:
    match sequence:
        case Listed(items) if (index := _known_index(sequence, position)) is not None:
            return items[index] if items[index].constant else build("identity", items[index])
        case Listed(items):
            return build("one_of", position, *items)
        case Split(whole, lengths, axis, keep):
            return build("part_at", whole, lengths, position, axis=axis, keep=keep)
    return build("list_item", *values_in(packed(build, sequence)), position)


@_translates("SequenceInsert")
def insert(
    build: Builder, attrs: Attributes, sequence: Held, x: Value, position: Value | None = None
) -> list[Held]:
    if isinstance(sequence, Listed):
        items = sequence.items
        if (index := _known_index(sequence, position, beyond=1) if position else len(items)) is not None:
            return [Listed((*items[:index], x, *items[index:]))]
    return [Packed(*build.add("list_insert", [*values_in(packed(build, sequence)), x, position], {}, 2))]


@_translates("SequenceErase")
def erase(build: Builder, attrs: Attributes, sequence: Held, position: Value | None = None) -> list[Held]:
    position = position or build.constant(-1, np.int64)
    if isinstance(sequence, Listed) and (index := _known_index(sequence, position)) is not None:
        return [Listed(sequence.items[:index] + sequence.items[index + 1 :])]
    return [Packed(*build.add("list_erase", [*values_in(packed(build, sequence)), position], {}, 2))]


@_translates("ConcatFromSequence")
def concat(build: Builder, attrs: Attributes, sequence: Held) -> Value:
    axis, stacks = attrs.integer("axis"), attrs.flag("new_axis")
    if isinstance(sequence, Listed) and sequence.items:
        return build("stack" if stacks else "concat", *sequence.items, axis=axis)
    return build("list_joined", *values_in(packed(build, sequence)), axis=axis, stacks=stacks)


@_translates("Optional")
def optional(build: Builder, attrs: Attributes, content: Held | None = None) -> list[Held]:
    if content:
        attrs.ignore("type")
        return [as_maybe(build, content)]
    if (declared := attrs.type("type")).HasField("sequence_type"):
        dtype = dtype_of(declared.sequence_type.elem_type.tensor_type.elem_type)
        return [Maybe(build.constant(False), Listed((), dtype.name))]
    tensor = declared.tensor_type
    stand_in = np.zeros((0,) * len(tensor.shape.dim), dtype_of(tensor.elem_type))
    return [Maybe(build.constant(False), build.constant(stand_in))]


@_translates("OptionalHasElement")
def has_element(build: Builder, attrs: Attributes, held: Held | None = None) -> Value:
    return build("identity", as_maybe(build, held).is_present) if held else build.constant(False)


@_translates("OptionalGetElement")
def get_element(build: Builder, attrs: Attributes, held: Held) -> list[Held]:
    if not isinstance(held, Maybe):
        return [held]
    if held.is_present.scalar():
        return [held.content]
    content = held.content if isinstance(held.content, Value) else packed(build, held.content)
    return [mapped(content, lambda value: build("if_present", value, held.is_present))]
