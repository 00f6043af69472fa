"""Working out what holds for a graph's outputs in every call, before there is any."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from dnnlfuse.errors import Error
from dnnlfuse.graph.builder import COMPLAINTS
from dnnlfuse.graph.description import DeclaredShape, TensorInfo
from dnnlfuse.graph.graph import Graph
from dnnlfuse.graph.input_shapes import propose_shapes
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.graph.values import Shape, TensorType
from dnnlfuse.sizes import Scope, Size
from dnnlfuse.sizes.size import LEAST_SYMBOL

_MOST_STEPS = 50_000
_LARGER = 16


def described_outputs(graph: Graph) -> list[TensorInfo]:
    """As the file declares them, and as worked out where it does not."""
    declared = _declared(graph)
    if all(item.dtype is not None and item.shape is not None for item in declared):
        return declared
    return [
        stated if stated.shape is not None and stated.dtype is not None else refined
        for stated, refined in zip(declared, refined_outputs(graph), strict=True)
    ]


def refined_outputs(graph: Graph) -> list[TensorInfo]:
    """With a number too for each size that the file only names, if no call can change it."""
    return list(map(_merged, _declared(graph), _inferred(graph)))


def _declared(graph: Graph) -> list[TensorInfo]:
    return [graph.declared_outputs.get(name, TensorInfo(name, None, None)) for name, _ in graph.outputs]


def _merged(declared: TensorInfo, inferred: TensorInfo) -> TensorInfo:
    shape = inferred.shape if declared.shape is None else declared.shape
    if declared.shape and inferred.shape and len(declared.shape) == len(inferred.shape):
        shape = tuple(
            found if stated is None or (isinstance(stated, str) and isinstance(found, int)) else stated
            for stated, found in zip(declared.shape, inferred.shape, strict=True)
        )
    return replace(declared, dtype=inferred.dtype if declared.dtype is None else declared.dtype, shape=shape)


def _inferred(graph: Graph) -> list[TensorInfo]:
    names = [name for name, _ in graph.outputs]
    try:
        proposals = propose_shapes(graph, most_steps=_MOST_STEPS).values()
        examples = [proposal.shape for proposal in proposals]
        types = _output_types(graph, examples)
    except Error:
        return [TensorInfo(name, None, None) for name in names]
    # Typing may take a branch that holds only near its example, so a size counts if a far larger one agrees.
    larger = [
        tuple(size if is_settled else _LARGER * size for size, is_settled in zip(*proposal, strict=True))
        for proposal in proposals
    ]
    shapes = map(_common, _symbolic_shapes(graph, examples), _symbolic_shapes(graph, larger))
    dtypes = [type.dtype if type else None for type in types]
    return list(map(TensorInfo, names, dtypes, shapes))


def _common(one: DeclaredShape | None, other: DeclaredShape | None) -> DeclaredShape | None:
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(size if size == same else None for size, same in zip(one, other, strict=True))


def _symbolic_shapes(graph: Graph, examples: Sequence[Shape]) -> list[DeclaredShape | None]:
    """By typing the graph with a symbol for each free size."""
    scope, symbols = Scope(), dict[object, Size]()

    def size(place: object, declared: int | str | None, example: int) -> int:
        if isinstance(declared, int):
            return declared
        key = declared or place
        if key not in symbols:
            symbols[key] = scope.symbol(str(key), max(example, LEAST_SYMBOL))
        return symbols[key]

    def described(found: int) -> int | str | None:
        if isinstance(found, Size):
            return next(
                (key for key, each in symbols.items() if each is found and isinstance(key, str)), None
            )
        return None if scope.ties else found  # It may follow from an example.

    if all(item.shape is not None for item in graph.inputs):
        shapes = [
            tuple(size((item.name, axis), each, example[axis]) for axis, each in enumerate(item.shape or ()))
            for item, example in zip(graph.inputs, examples, strict=True)
        ]
        with suppress(Error, *COMPLAINTS):
            types = _output_types(graph, shapes)
            return [tuple(map(described, type.shape)) if type else None for type in types]
    return [None] * len(graph.outputs)


def _output_types(graph: Graph, shapes: Sequence[Shape]) -> list[TensorType | None]:
    types = [TensorType(shape, item.dtype) for item, shape in zip(graph.inputs, shapes, strict=True)]
    return [value.known_type for _, value in specialize(graph, types).outputs]
