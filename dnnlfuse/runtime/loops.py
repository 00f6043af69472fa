"""Running a loop round by round. `graph.operators.loops` says what its body takes and gives."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dnnlfuse.capacity import require_memory
from dnnlfuse.graph import Array, Graph, Input, Node, TensorType, Value
from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import blaming
from dnnlfuse.graph.growing_lists import growing_states, joined_lists
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.runtime.parts import Part

RunBody = Callable[[Part, Sequence[Array]], list[Array]]
# Exporters write the largest integer for a loop that has no limit.
_NO_LIMIT = 2**31 - 1


class Loop:
    def __init__(self, node: Node, new_part: Callable[[Graph], Part]) -> None:
        """The node's operands are typed. Constants among those that the body reads become part of it."""
        self.node, self._states, body = node, node.attrs["states"], node.attrs["body"]
        self.own = self._states + len(node.attrs["read_axes"]) if node.op == "scan" else 2 + self._states
        read = (item.value for item in body.inputs[self.own :])
        with blaming(node.origins, node.inputs):
            around = dict(zip(read, filter(None, node.inputs[self.own :]), strict=True))
        body = body.with_values({inner: outer for inner, outer in around.items() if outer.constant})
        captured = {inner: Value(outer.type) for inner, outer in around.items() if not outer.constant}
        inputs = (*body.inputs[: self.own], *(Input("", value) for value in captured.values()))
        # Calibration leaves its types in a body. They would get it other plans than its saved file has.
        untyped = {item.value: Value() for item in body.inputs[: self.own]}
        self._body = replace(body.with_values(captured), inputs=inputs).with_values(untyped)
        self._part = new_part(self._body)
        self._growing = growing_states(self._body, self._states) if node.op == "loop" else []

    def run(
        self, operands: Sequence[Array | None], run_body: RunBody, most_rounds: int | None
    ) -> list[Array]:
        """`most_rounds` cuts short a loop whose body decides when to stop."""
        node, own = self.node, list(operands[: self.own])
        given = zip(operands[self.own :], node.inputs[self.own :], strict=True)
        around = [array for array, value in given if array is not None and value and not value.constant]

        def body(*inputs: Array) -> list[Array]:
            return run_body(self._part, [*inputs, *around])

        with blaming(node.origins, node.inputs):
            if node.op == "scan":
                return self._scan(body, [array for array in own if array is not None], around)
            limit, condition, *states = own
            return self._loop(
                body, limit, condition, [x for x in states if x is not None], around, most_rounds
            )

    def _scan(self, body: Callable[..., list[Array]], own: list[Array], around: list[Array]) -> list[Array]:
        attrs, states = self.node.attrs, own[: self._states]
        read = zip(own[self._states :], attrs["read_axes"], attrs["read_backwards"], strict=True)
        sequences = [
            np.moveaxis(x, positive_axis(axis, x.ndim), 0)[:: -1 if back else 1] for x, axis, back in read
        ]
        if len(set(map(len, sequences))) != 1:
            raise ValueError("expected sequences of one length")
        rounds = []
        for index in range(len(sequences[0])):
            results = body(*states, *(np.array(x[index], order="C") for x in sequences))
            states = results[: self._states]
            rounds.append(results[self._states :])
        first = [*map(TensorType.of, states), *(TensorType(x.shape[1:], x.dtype) for x in sequences)]
        stacked = self._stacked(rounds, [*first, *map(TensorType.of, around)], self._states)
        written = zip(stacked, attrs["write_axes"], attrs["write_backwards"], strict=True)
        moved = (
            np.moveaxis(x[:: -1 if back else 1], 0, positive_axis(axis, x.ndim)) for x, axis, back in written
        )
        return [*states, *map(np.ascontiguousarray, moved)]

    def _loop(
        self,
        body: Callable[..., list[Array]],
        limit: Array | None,
        condition: Array | None,
        states: list[Array],
        around: list[Array],
        most_rounds: int | None,
    ) -> list[Array]:
        count, goes_on = None if limit is None else limit.item(), condition is None or bool(condition.item())
        if goes_on and (count is None or count >= _NO_LIMIT) and (condition is None or self._never_stops()):
            raise NotImplementedError("it has no limit, and nothing in its body ends it")
        flag, rounds, held = np.ones(() if condition is None else condition.shape, bool), [], 0
        lists = {at: [states[at : at + 2]] for at in self._growing}
        for number in itertools.islice(itertools.count() if count is None else range(count), most_rounds):
            # Without a condition the standard ignores the body's, but ONNX Runtime heeds it.
            if not goes_on and condition is None:
                raise NotImplementedError(
                    "it has no condition, yet its body asks it to stop, and runtimes disagree on that"
                )
            if not goes_on:
                break
            for at, pieces in lists.items():
                states[at : at + 2] = (part[:0] for part in pieces[0])
            verdict, *results = body(np.array(number, np.int64), flag, *states)
            goes_on, states = bool(verdict.item()), results[: self._states]
            if kept := results[self._states :]:
                rounds.append(kept)
            for at, pieces in lists.items():
                pieces.append(states[at : at + 2])
                kept = kept + pieces[-1]
            if kept:
                require_memory(2 * (held := held + sum(x.nbytes for x in kept)), "what its rounds give")
        for at, pieces in lists.items():
            states[at : at + 2] = joined_lists(pieces)
        first = list(map(TensorType.of, (np.array(0, np.int64), flag, *states, *around)))
        return [*states, *self._stacked(rounds, first, 1 + self._states)]

    def _never_stops(self) -> bool:
        verdict = self._body.outputs[0].value
        while copy := self._body.made_by(verdict, "identity"):
            verdict = copy.operands[0]
        return verdict is self._body.inputs[1].value or bool(verdict.scalar())

    def _stacked(
        self, rounds: Sequence[Sequence[Array]], first: Sequence[TensorType], skipped: int
    ) -> Iterator[Array]:
        """`first` are the types that a first round would take, which tell the shapes where there was none."""
        if rounds or len(self._body.outputs) == skipped:
            yield from map(np.stack, zip(*rounds, strict=True))
            return
        for _, value in specialize(self._body, first, unrolls=False).outputs[skipped:]:
            if not value.known_type:
                raise NotImplementedError("it runs no round, so its stacked results have no shape")
            yield np.empty((0, *value.shape), value.dtype)
