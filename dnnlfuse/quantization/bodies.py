"""Calibration data for a branch or a loop's body: the calls that it gets while the model runs on its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dnnlfuse.graph import Array, Graph, Input, Node, TensorType
from dnnlfuse.model import Model
from dnnlfuse.quantization.batches import Batches, Progress
from dnnlfuse.quantization.calibration_pass import CalibrationPass
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.pieces import Piece, fuller
from dnnlfuse.runtime.settings import Settings


def bodies_of(node: Node) -> dict[str, Graph]:
    return {key: body for key, body in node.attrs.items() if isinstance(body, Graph)}


def nodes_within(graph: Graph) -> Iterator[Node]:
    """Its own, and those of its bodies."""
    for node in graph.nodes:
        yield node
        for body in bodies_of(node).values():
            yield from nodes_within(body)


def as_model_graph(body: Graph, types: Sequence[TensorType]) -> Graph:
    """Its inputs get names and element types, as a model's have."""
    typed = enumerate(zip(body.inputs, types, strict=True))
    return replace(
        body, inputs=tuple(Input(f"{at} {item.name}", item.value, type.dtype) for at, (item, type) in typed)
    )


class BodyBatches(Batches):
    """They are not kept. Each pass runs the graph around the body again."""

    def __init__(self, observer: Observer, graph: Graph, node: Node, key: str) -> None:
        self._observer, self._graph, self._node = observer, graph, node
        self._caller = _Caller(node, key, observer.settings)

    def fill(self, graph: Graph, most_batches: int | None, most_samples: int | None) -> None:
        census = _Census(self._caller)
        # The node itself runs too, and so refuses a loop that would never end.
        self._observer.watch(self._graph, {census: [*self._node.operands, self._node.output]})
        self.types, self.pieces, self.samples = census.types, census.calls, self._observer.batches.samples

    def run_pass(self, calibration_pass: CalibrationPass, pieces: int, progress: Progress) -> None:
        self._observer.watch(self._graph, {_Entry(self._caller, calibration_pass): self._node.operands})

    def close(self) -> None:
        """There is nothing to let go of."""


class _Caller:
    """From a node's operands to each set of inputs that its body gets. It pickles."""

    def __init__(self, node: Node, key: str, settings: Settings) -> None:
        self._op, self._key = node.op, key
        self._present = [value is not None for value in node.inputs]
        self._attrs = {name: value for name, value in node.attrs.items() if name not in bodies_of(node)}
        if node.op != "if":
            types = [TensorType((), value.dtype if value else np.dtype(bool)) for value in node.inputs]
            types[:1] = [TensorType((), np.dtype(np.int64))] if node.op == "loop" else types[:1]
            self._body = Model(as_model_graph(node.attrs[key], types), settings)

    def calls(self, arrays: Sequence[Array]) -> Iterator[list[Array]]:
        if self._op == "if":
            taken = "then" if arrays[0].item() else "otherwise"
            return iter([list(arrays[1 : len(self._present)])] * (taken == self._key))
        supply = iter(arrays)
        operands = [next(supply) if given else None for given in self._present]
        given = [array for array in operands[2 * (self._op == "loop") :] if array is not None]
        return self._rounds(operands[0], operands[1], given) if self._op == "loop" else self._slices(given)

    def _rounds(
        self, limit: Array | None, condition: Array | None, given: list[Array]
    ) -> Iterator[list[Array]]:
        states, verdict = self._attrs["states"], np.array(True) if condition is None else condition
        flag = np.ones(verdict.shape, bool)
        for number in itertools.count() if limit is None else range(limit.item()):
            if not verdict.item():
                return
            yield (feeds := [np.array(number, np.int64), flag, *given])
            verdict, *given[:states] = self._run(feeds)[: 1 + states]

    def _slices(self, given: list[Array]) -> Iterator[list[Array]]:
        states, axes = self._attrs["states"], self._attrs["read_axes"]
        read = zip(given[states:], axes, self._attrs["read_backwards"], strict=False)
        for slices in zip(
            *(np.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in read), strict=True
        ):
            yield (feeds := [*given[:states], *map(np.array, slices), *given[states + len(axes) :]])
            given[:states] = self._run(feeds)[:states]

    def _run(self, feeds: Sequence[Array]) -> list[Array]:
        return self._body.run(dict(zip(self._body.input_names, feeds, strict=True)))


class _Census:
    def __init__(self, caller: _Caller) -> None:
        self._caller, self.calls = caller, 0
        self.types: Sequence[TensorType] = ()

    def add(self, arrays: Sequence[Array], position: int) -> None:
        for feeds in self._caller.calls(arrays):
            self.types, self.calls = fuller(self.types, list(map(TensorType.of, feeds))), self.calls + 1

    def merge(self, other: _Census) -> None:
        self.types, self.calls = fuller(self.types, other.types), self.calls + other.calls


class _Entry:
    """The statistic of the outer graph that makes a pass over the body's calls."""

    def __init__(self, caller: _Caller, inner: CalibrationPass) -> None:
        self._caller, self._inner = caller, inner

    def add(self, arrays: Sequence[Array], position: int) -> None:
        self._inner.add((Piece(position, feeds) for feeds in self._caller.calls(arrays)), position)

    def merge(self, other: _Entry) -> None:
        for own, theirs in zip(self._inner.statistics, other._inner.statistics, strict=True):
            own.merge(theirs)
