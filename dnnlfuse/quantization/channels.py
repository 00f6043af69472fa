"""Following channels through pooling, concatenations, splits and shuffles.

A channel can have a scale of its own if each layer that reads it finds it at one place among its inputs. To
learn that, the channels are numbered, and the nodes that carry the codes are run on those numbers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dnnlfuse.errors import Error
from dnnlfuse.graph import Array, Builder, Graph, Node, TensorType, Value
from dnnlfuse.graph.queries import channel_axis, is_layer
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.quantization.placement import Group, Placer, data_of

Typing = Mapping[Value, Value]
"""What each value is at some sizes of the inputs."""


@dataclass(frozen=True)
class Channels:
    count: int
    numbers: Mapping[Value, Array]
    """Each broadcasts against its tensor. They are known wherever codes may be written or used."""

    @classmethod
    def one_for(cls, group: Group) -> Channels:
        return cls(1, dict.fromkeys(group.values, np.zeros((), np.intp)))

    def read_by(self, layer: Node) -> Array:
        """For each of its input channels."""
        x = layer.operands[0]
        return np.broadcast_to(self.numbers[x].ravel(), x.shape[channel_axis(layer)])


class Tracer:
    def __init__(self, placer: Placer) -> None:
        self._placer, self._graph = placer, placer.graph

    def channels(self, group: Group) -> Channels:
        if group.otherwise_read:
            return Channels.one_for(group)
        carried = {value for node in group.carriers for value in node.outputs}
        entries = [value for value in group.values if value not in carried]
        choices = dict.fromkeys(tuple(self._axis(x, guess) for x in entries) for guess in (1, -1))
        found = (self._traced(group, dict(zip(entries, axes, strict=True))) for axes in choices)
        return max([Channels.one_for(group), *filter(None, found)], key=lambda channels: channels.count)

    def _axis(self, entry: Value, guess: int) -> int:
        """That of the layer which writes it, or else reads it."""
        producer = self._graph.producer(entry)
        near = [*([self._placer.chain_of[producer].head] if producer else []), *self._graph.readers(entry)]
        layer = next((node for node in near if is_layer(node) and node.output.rank == entry.rank), None)
        return channel_axis(layer) if layer else guess % max(entry.rank, 1)

    def _traced(self, group: Group, axes: Mapping[Value, int]) -> Channels | None:
        first, count = {}, 0
        for entry, axis in axes.items():
            shape = [size if at == axis else 1 for at, size in enumerate(entry.shape)]
            first[entry] = count + np.arange(np.prod(shape, dtype=int)).reshape(shape)
            count += first[entry].size
        # Where a reshape puts a channel may depend on the sizes.
        is_plain = all(node.op in ("concat", "max_pool") for node in group.carriers)
        runs = [_carried(group, first, typing) for typing in ([{}] if is_plain else self._typings)]
        if not (count and runs and all(runs)):
            return None
        rows = [
            np.moveaxis(numbers, axis, 0).reshape(numbers.shape[axis], -1)
            for run in runs
            for layer in group.layers
            for numbers, axis in [(run[layer.operands[0]], channel_axis(layer))]
        ]
        joined = _joined(count, rows)
        needed = {
            *axes,
            *group.used,
            *(x for node in group.carriers if node.op == "concat" for x in node.operands),
        }
        numbers, *others = [{x: _compact(joined[run[x]]) for x in needed} for run in runs]
        is_stable = all(np.array_equal(numbers[x], other[x]) for other in others for x in needed)
        return Channels(int(joined.max()) + 1, numbers) if is_stable else None

    @cached_property
    def _typings(self) -> list[Typing]:
        """At the calibration data's sizes, and with each axis twice as long, if the graph takes that."""
        given, typings = [item.value.type for item in self._graph.inputs], list[Typing]()
        for axis in (None, *range(max(type.rank for type in given))):
            types = [
                type.with_shape([size * (1 + (at == axis)) for at, size in enumerate(type.shape)])
                for type in given
            ]
            with contextlib.suppress(Error):
                typings.append(typing_for(self._graph, types))
        return typings


def typing_for(graph: Graph, types: Sequence[TensorType]) -> Typing:
    return Builder(unrolls=False).replay(graph, [Value(type) for type in types])


def _carried(group: Group, first: Mapping[Value, Array], typing: Typing) -> dict[Value, Array]:
    """The numbers of all the group's tensors. Empty if they cannot be followed."""
    numbers = dict(first)

    def run(node: Node, sign: int) -> list[Array]:
        return [
            sign * result
            for result in carried_by(node, {x: sign * numbers[x] for x in data_of(node)}, typing)
        ]

    def fits(x: Value) -> bool:
        type = typing.get(x, x).known_type
        return bool(type and type.size) and all(
            own in (1, size) for own, size in zip(numbers[x].shape, typing.get(x, x).shape, strict=True)
        )

    if not all(map(fits, first)):
        return {}
    for node in group.carriers:
        results = run(node, 1)
        if len(results) < len(node.outputs) or not all(result.size for result in results):
            return {}
        if node.op == "max_pool" and not np.array_equal(results[0], run(node, -1)[0]):
            return {}  # A window holds several channels, or only padding.
        numbers.update(zip(node.outputs, (result.astype(np.intp) for result in results), strict=True))
    return numbers


def carried_by(node: Node, numbers: Mapping[Value, Array], typing: Typing) -> list[Array]:
    """Its compact results, for data that these broadcast to. There are none if it reads any other data."""
    build = Builder()
    data = {
        x: build.constant(np.broadcast_to(own.astype(FLOAT32), typing.get(x, x).shape))
        for x, own in numbers.items()
    }
    inputs = [x and data.get(x, typing.get(x, x)) for x in node.inputs]
    return [
        _compact(x.array()) for x in build.add(node.op, inputs, node.attrs, len(node.outputs)) if x.constant
    ]


def _compact(numbers: Array) -> Array:
    """With a size of 1 for each axis along which they do not change."""
    for axis in range(numbers.ndim):
        if numbers.size and (numbers == (line := numbers.take([0], axis))).all():
            numbers = line
    return numbers


def _joined(count: int, rows: Sequence[Array]) -> Array:
    """New numbers, from 0 on, in which those that share a row are one."""
    labels, before = np.arange(count), np.empty(0, np.intp)
    while not np.array_equal(labels, before):
        before = labels.copy()
        for matrix in rows:
            np.minimum.at(labels, matrix, labels[matrix].min(axis=1, keepdims=True))
        labels = labels[labels]
    return np.unique(labels, return_inverse=True)[1]
