"""Running a large batch in slices, so that what one layer writes is still in cache for the next.

Where there are enough slices, each thread takes whole ones, and so never waits for another.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dnnlfuse.graph import Array, Graph, TensorType
from dnnlfuse.graph.batch import for_any_batch, separable_batch, shared_values
from dnnlfuse.plan.steps import Step
from dnnlfuse.runtime.context_pool import ContextPool, IdleBudget
from dnnlfuse.runtime.parts import Part
from dnnlfuse.runtime.workers import drained, run_in_threads
from dnnlfuse.selectors import Refusal
from dnnlfuse.sizes import Size, derived, example, resolved, sizes_in

# What the largest tensor of one slice may take. A layer works on up to three such at a time.
SLICE_BYTES = 4 << 20
# Each slice reads all of the weights from memory, and Winograd's larger tiles pay only for many pixels.
TENSORS_TO_WEIGHTS = 8
# Threads that work apart each need memory for a slice, and the last may leave the others idle.
_MOST_BYTES_APART = 32 << 20
_MOST_IDLENESS = 0.125


def _divide(batch: int, largest: int, total: int, weights: int, threads: int) -> tuple[int, int]:
    """The size of a slice, and how many threads work apart. `largest` and `total` are one sample's bytes."""
    if batch * largest <= SLICE_BYTES:
        return batch, 1
    size = int(max(1, SLICE_BYTES / largest, TENSORS_TO_WEIGHTS * weights / total))
    if size >= batch:
        return batch, 1
    count = math.ceil(batch / size)
    rounds = math.ceil(count / threads)
    share = math.ceil(batch / (rounds * threads))
    is_even = math.ceil(batch / share / threads) * share * threads <= batch * (1 + _MOST_IDLENESS)
    return (
        (share, threads)
        if count >= threads and is_even and share * largest <= _MOST_BYTES_APART
        else (size, 1)
    )


class Team:
    """For each worker, its context of each plan that it has run."""

    def __init__(self, workers: int) -> None:
        self.workers = [WeakKeyDictionary[object, Any]() for _ in range(workers)]

    @property
    def nbytes(self) -> int:
        return sum(context.nbytes for contexts in self.workers for context in list(contexts.values()))


class Slicing:
    is_slower_than_exact, step_count = False, 1  # Its part has plans of its own.

    def __init__(
        self, graph: Graph, threads: int, division: Sequence[int], part: Part, budget: IdleBudget
    ) -> None:
        self.threads, self.division, self.part = threads, division, part
        self.inputs = [item.value.type for item in graph.inputs]
        self.outputs = [value.type for _, value in graph.outputs]
        self.sizes = (
            *part.sizes,
            *sizes_in([division, *(type.shape for type in self.inputs + self.outputs)]),
        )
        self.teams = ContextPool(lambda: Team(threads), budget)
        self.refusals: tuple[Refusal, ...] = ()

    @classmethod
    def of(
        cls, graph: Graph, threads: int, new_part: Callable[[Graph], Part], budget: IdleBudget
    ) -> Slicing | None:
        """None unless the batch is separable, and too large for the cache."""
        if (batch := separable_batch(graph)) < 2 or not graph.nodes:
            return None
        shared = shared_values(graph)
        results = [node.output.type.nbytes // batch for node in graph.nodes if node.output not in shared]
        if not results or not all(results):
            return None
        # Of a table, a slice reads only its own rows.
        weights = sum(
            value.constant.nbytes
            for node in graph.nodes
            for value in node.operands[node.op == "gather" :]
            if value.constant
        )
        division = derived(_divide, batch, max(results, key=example), sum(results), weights, threads)
        return (
            cls(graph, threads, division, new_part(for_any_batch(graph)), budget)
            if division[0] < batch
            else None
        )

    def mention(self, refusals: Iterable[Refusal]) -> None:
        self.refusals += tuple(refusals)

    def at(self, values: Mapping[Size, int]) -> SlicedPlan:
        return SlicedPlan(self, values)


class SlicedPlan:
    def __init__(self, slicing: Slicing, values: Mapping[Size, int]) -> None:
        self._slicing, self.teams = slicing, slicing.teams
        self._types = [(resolved(type.shape, values), type.dtype) for type in slicing.outputs]
        (self._size, self.workers), batch = resolved(slicing.division, values), self._types[0][0][0]

        threads = slicing.threads // self.workers

        def plan_for(length: int) -> Any:
            shapes = ((length, *resolved(type.shape[1:], values)) for type in slicing.inputs)
            types = list(map(TensorType, shapes, (type.dtype for type in slicing.inputs)))
            return slicing.part.plan_for(threads, types, values)

        self.plan_for, self._batch = plan_for, batch

    def slices(self) -> list[tuple[slice, Any]]:
        """Asked at each call, so that a frequent size may get a faster plan."""
        size, batch = self._size, self._batch
        plans = {length: self.plan_for(length) for length in (size, batch % size) if length}
        return [
            (slice(start, start + size), plans[min(size, batch - start)]) for start in range(0, batch, size)
        ]

    @property
    def steps(self) -> tuple[Step, ...]:
        note = f"in slices of {self._size}" + (", a thread each" if self.workers > 1 else "")
        return tuple(step.noted(note) for step in self.plan_for(self._size).steps)

    @property
    def refusals(self) -> tuple[Refusal, ...]:
        return (*self._slicing.refusals, *self.plan_for(self._size).refusals)

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        waiting = deque(self.slices())
        outputs, team = [np.empty(shape, dtype) for shape, dtype in self._types], self.teams.take()

        def work(contexts: WeakKeyDictionary[object, Any]) -> None:
            for rows, plan in drained(waiting):
                if plan.contexts not in contexts:
                    contexts[plan.contexts] = plan.new_context()
                plan.run_in(contexts[plan.contexts], [x[rows] for x in feeds], [y[rows] for y in outputs])

        run_in_threads(work, team.workers[: self.workers], stop=waiting.clear)
        self.teams.put_back(team)
        return outputs
