"""Finding input shapes that a graph accepts, where neither the user nor the file gives them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dnnlfuse.errors import InputError, some_of
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Graph, Input, Node
from dnnlfuse.graph.missing_weights import refuse_missing_weights
from dnnlfuse.graph.queries import is_layer, traits_of
from dnnlfuse.graph.specialize import folded
from dnnlfuse.graph.values import Shape, TensorType, Value

_USUAL_SIDES = (224, 112, 128, 96, 64, 32, 28, 48, 24, 256, 227, 299, 384, 512)
_SIDES = tuple(dict.fromkeys((*_USUAL_SIDES, *range(1, 641))))
_MOST_HINTS = 6
_MOST_STEPS = 200_000  # Nodes typed before the search gives up.


class Proposal(NamedTuple):
    shape: Shape
    settled: tuple[bool, ...]
    """For each axis, whether the file or a layer's weight dictates its size. Any other size is a choice."""


def propose_shapes(
    graph: Graph, given: Mapping[str, Shape] | None = None, most_steps: int = _MOST_STEPS
) -> dict[str, Proposal]:
    """For each input: its given shape, or else one of the lowest rank that fits, best with a batch of 1."""
    graph, given = folded(graph), given or {}
    refuse_missing_weights(graph, [item for item in graph.inputs if item.name not in given])
    search = _Search(graph, most_steps)
    options = [
        [given[item.name]] if item.name in given else _candidates(graph, item) for item in graph.inputs
    ]
    if (shapes := search.extend([], options)) is None:
        missing = [item.name for item in graph.inputs if item.name not in given]
        if not missing and search.complaint:
            raise search.complaint
        raise InputError(
            f"cannot work out the shape of {some_of(missing)} from the graph; give it with shapes="
        )
    return {
        item.name: Proposal(shape, _settled(graph, item, len(shape)))
        for item, shape in zip(graph.inputs, shapes, strict=True)
    }


class _Search:
    """Depth first, over the inputs. One that has no shape yet leaves its readers untyped."""

    def __init__(self, graph: Graph, most_steps: int) -> None:
        self._graph, self._steps_left = graph, most_steps
        self.complaint: InputError | None = None

    def extend(self, chosen: list[Shape], options: Sequence[Sequence[Shape]]) -> list[Shape] | None:
        forced = list(itertools.takewhile(lambda shapes: len(shapes) == 1, options[len(chosen) :]))
        chosen = chosen + [shapes[0] for shapes in forced]
        if chosen and not self._accepts(chosen):
            return None
        if len(chosen) == len(options):
            return chosen
        # Inputs often have one shape, so those chosen already come first.
        earlier = [shape for shape in chosen if shape in options[len(chosen)]]
        for shape in dict.fromkeys([*earlier, *options[len(chosen)]]):
            if self._steps_left < 0:
                break
            if found := self.extend([*chosen, shape], options):
                return found
        return None

    def _accepts(self, shapes: Sequence[Shape]) -> bool:
        typed = [
            Value(TensorType(s, item.dtype)) for item, s in zip(self._graph.inputs, shapes, strict=False)
        ]
        build = Builder()
        try:
            build.replay(self._graph, typed + [Value() for _ in self._graph.inputs[len(typed) :]])
        except InputError as error:
            self.complaint = error
            return False
        finally:
            self._steps_left -= 1 + len(build.nodes)
        return True


def _candidates(graph: Graph, item: Input) -> list[Shape]:
    near = _up_to_first_layers(graph, item.value)
    layers = [node for node in near if is_layer(node) and (weight := node.optional(1)) and weight.known_type]
    widths = [_width(layer) for layer in layers]
    widths += [width * len(node.outputs) for width in widths for node in near if len(node.outputs) > 1]
    stated = [size for node in near for size in _numbers(tuple(node.attrs.values())) if size > 1]
    hints = list(dict.fromkeys([1, *widths, *stated]))[:_MOST_HINTS]
    if item.shape is not None:
        return _within_declared(item.shape, [*_USUAL_SIDES, *hints, *_SIDES])
    pictures: list[Shape] = []
    for spatial in {layer.operands[1].rank - 2 for layer in layers if layer.op != "fc"}:
        for side, channels in itertools.product(_SIDES, dict.fromkeys(widths)):
            pictures += [(1, channels, *[side] * spatial), (1, *[side] * spatial, channels)]
    plain = [shape for rank in (1, 2, 3) for shape in itertools.product(hints, repeat=rank)]
    plain.sort(key=lambda shape: shape[0] != 1)
    return [*pictures, *plain, *((1, 3, side, side) for side in _USUAL_SIDES)]


def _within_declared(declared: Sequence[int | str | None], sizes: Sequence[int]) -> list[Shape]:
    def filled(second: int, later: int) -> Shape:
        free = (1, second, *[later] * len(declared))
        return tuple(size if isinstance(size, int) else free[axis] for axis, size in enumerate(declared))

    pairs = [(size, size) for size in sizes] + list(itertools.product(sizes[:20], _USUAL_SIDES))
    return list(dict.fromkeys(itertools.starmap(filled, pairs)))


def _up_to_first_layers(graph: Graph, start: Value) -> list[Node]:
    reached, near = {start}, []
    for node in graph.nodes:
        if not reached.isdisjoint(node.operands):
            near.append(node)
            reached.update(() if is_layer(node) else node.outputs)
    return near


def _width(layer: Node) -> int:
    """The channels or features that it reads."""
    return int(layer.operands[1].shape[1] * layer.attrs.get("groups", 1))


def _numbers(attribute: Any) -> Iterator[int]:
    if isinstance(attribute, int):
        yield attribute
    elif isinstance(attribute, tuple | list):
        for part in attribute:
            yield from _numbers(part)


def _settled(graph: Graph, item: Input, rank: int) -> tuple[bool, ...]:
    axes = {axis for axis, size in enumerate(item.shape or ()) if isinstance(size, int)}
    alike = {item.value}
    for node in graph.nodes:
        if node.optional(0) not in alike:
            continue
        if traits_of(node).keeps_shape or (
            node.op == "flatten" and rank == 2 and node.attrs.get("axis", 1) == 1
        ):
            alike.add(node.output)
        elif is_layer(node) and node.operands[1].known_type:
            axes.add(rank - 1 if node.op == "fc" else 1)
    return tuple(axis in axes for axis in range(rank))
