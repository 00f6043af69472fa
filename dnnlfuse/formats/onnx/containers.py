"""Sequences and optionals during translation. A graph has only tensors, so each is made of those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from dnnlfuse.graph import Builder, Value

NOT_AT_THE_EDGES = (
    "sequences, optionals and maps are not supported as a model's inputs or outputs, or in place of a "
    "tensor; pass the tensors that they hold"
)
_BLANK = Value()


@dataclass(frozen=True)
class Listed:
    """A sequence whose length the file fixes. It leaves no trace in the graph."""

    items: tuple[Value, ...]
    dtype: str = field(default="float32", compare=False)
    """As the file declares it for an empty one."""


@dataclass(frozen=True)
class Split:
    """The parts of a tensor, whose number may follow its size."""

    whole: Value
    lengths: Value | None
    axis: int
    keep: bool


@dataclass(frozen=True)
class Packed:
    """Any other sequence, as `graph.operators.tensor_lists` describes."""

    elements: Value
    table: Value


Tensors = Listed | Split | Packed


@dataclass(frozen=True)
class Maybe:
    """An optional. The content of an empty one is a stand-in."""

    is_present: Value
    content: Value | Tensors


Container = Tensors | Maybe
Held = Value | Container
"""What a name in a file stands for."""


def mapped(held: Held, new: Callable[[Value], Value]) -> Held:
    """The same form, with other values."""
    match held:
        case Value():
            return new(held)
        case Listed(items):
            return replace(held, items=tuple(map(new, items)))
        case Split(whole, lengths):
            return replace(held, whole=new(whole), lengths=lengths and new(lengths))
        case Packed(elements, table):
            return Packed(new(elements), new(table))
    is_present, content = new(held.is_present), mapped(held.content, new)
    assert not isinstance(content, Maybe)
    return Maybe(is_present, content)


def values_in(*helds: Held | None) -> list[Value]:
    """In the order in which `mapped` meets them."""
    found: list[Value] = []

    def note(value: Value) -> Value:
        found.append(value)
        return value

    for held in filter(None, helds):
        mapped(held, note)
    return found


def refilled(forms: Sequence[Held], values: Sequence[Value]) -> list[Held]:
    """The inverse of `values_in`. Any further values follow as they are."""
    supply = iter(values)
    return [*(mapped(form, lambda _: next(supply)) for form in forms), *supply]


def packed(build: Builder, sequence: Held) -> Packed:
    match sequence:
        case Packed():
            return sequence
        case Split(whole, lengths, axis, keep):
            return Packed(*build.add("split_to_list", [whole, lengths], {"axis": axis, "keep": keep}, 2))
        case Listed(items):
            pair = build.add("empty_list", [], {"dtype": sequence.dtype}, 2)
            for item in items:
                pair = build.add("list_insert", [*pair, item], {}, 2)
            return Packed(*pair)
    raise NotImplementedError("it needs a sequence that is made inside the graph")


def as_maybe(build: Builder, held: Held) -> Maybe:
    if isinstance(held, Maybe):
        return held
    if not isinstance(held, Value):
        return Maybe(build.constant(True), held)
    # It reads the tensor, which may stand for an input or a node that is refused.
    return Maybe(build("full_like", build("size_of", held), value=1, dtype="bool"), held)


def general(build: Builder, held: Held, is_optional: bool) -> Held:
    """In the one form that serves all values of its type, as the state of a loop must be."""
    if not (is_optional or isinstance(held, Maybe)):
        return held if isinstance(held, Value) else packed(build, held)
    maybe = as_maybe(build, held)
    return maybe if isinstance(maybe.content, Value) else replace(maybe, content=packed(build, maybe.content))


def form_of(held: Held) -> object:
    """Where this is equal for two, either can be refilled with the other's values."""
    return mapped(held, lambda _: _BLANK)
