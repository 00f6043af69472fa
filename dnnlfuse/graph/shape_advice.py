"""What to tell a caller whose feeds have shapes that the graph does not take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from dnnlfuse.errors import Error, InputError
from dnnlfuse.graph.declared import specialize_as_declared
from dnnlfuse.graph.graph import Graph
from dnnlfuse.graph.input_shapes import propose_shapes
from dnnlfuse.graph.values import Shape, TensorType

_MOST_STEPS = 10_000  # An error must come quickly.
_MOST_INPUTS = 4
_examples: WeakKeyDictionary[Graph, dict[str, Shape]] = WeakKeyDictionary()


@contextmanager
def advising(graph: Graph, types: Sequence[TensorType]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error}{_advice_on(graph, types)}") from error


def _advice_on(graph: Graph, types: Sequence[TensorType]) -> str:
    """A sentence to append to an error, or nothing."""
    for index, (item, type) in enumerate(zip(graph.inputs[:_MOST_INPUTS], types, strict=False)):
        for shape, mistake in _rearrangements(type.shape):
            if _accepts(graph, [*types[:index], type.with_shape(shape), *types[index + 1 :]]):
                return f" Input {item.name!r} {mistake} gives {shape}, which the model accepts."
    if graph not in _examples:
        _examples[graph] = _example(graph)
    example = _examples[graph]
    # Several inputs may broadcast against each other at ranks that no one meant.
    if not example or (
        len(example) > 1 and list(map(len, example.values())) != [each.rank for each in types]
    ):
        return ""
    shapes = ", ".join(f"{name!r} {shape}" for name, shape in example.items())
    return f" The model accepts, for example, {shapes}."


def _rearrangements(shape: Shape) -> Iterator[tuple[Shape, str]]:
    """Only with the shortest axis as the channels: any other order that fits does so by chance."""
    if len(shape) == 4 and shape[3] < min(shape[1:3]):
        yield (shape[0], shape[3], *shape[1:3]), "looks channels-last: transpose(0, 3, 1, 2)"
    if len(shape) == 4 and shape[1] < min(shape[2:]):
        yield (shape[0], *shape[2:], shape[1]), "looks channels-first: transpose(0, 2, 3, 1)"
    yield (1, *shape), "seems to lack its batch axis: [None]"
    if len(shape) == 3 and shape[2] < min(shape[:2]):
        yield (1, shape[2], *shape[:2]), "looks like one channels-last picture: transpose(2, 0, 1)[None]"


def _accepts(graph: Graph, types: Sequence[TensorType]) -> bool:
    try:
        specialize_as_declared(graph, types)
    except Error:
        return False
    return True


def _example(graph: Graph) -> dict[str, Shape]:
    try:
        proposals = propose_shapes(graph, most_steps=_MOST_STEPS) if len(graph.inputs) <= _MOST_INPUTS else {}
    except Error:
        return {}
    return {name: found.shape for name, found in proposals.items()}
