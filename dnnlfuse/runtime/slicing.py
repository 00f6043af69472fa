"""Running a large batch in slices, so that what one layer writes is still in cache for the next.

Where there are enough slices, each thread takes whole ones, and so never waits for another.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dnnlfuse.graph import Array, Graph
from dnnlfuse.graph.batch import separable_batch, with_batch
from dnnlfuse.runtime.context import Context
from dnnlfuse.runtime.context_pool import ContextPool, IdleBudget
from dnnlfuse.runtime.plans import CompiledPlan, Plan
from dnnlfuse.runtime.workers import drained, run_in_threads

# What the largest tensor of one slice may take. A layer works on up to three such at a time.
SLICE_BYTES = 4 << 20
# Threads that work apart each need memory for a slice, and the last may leave the others idle.
_MOST_BYTES_APART = 32 << 20
_MOST_IDLENESS = 0.125

Compile = Callable[[Graph, int], CompiledPlan]
"""For a number of threads."""


def in_slices(graph: Graph, threads: int, compile: Compile, budget: IdleBudget) -> Plan:
    """A plan for the graph: a sliced one, if the batch is separable and too large for the cache."""
    batch = separable_batch(graph)
    results = [node.output.type.nbytes / batch for node in graph.nodes] if batch > 1 else []
    if batch * max(results, default=0) <= SLICE_BYTES:
        return compile(graph, threads)
    # Each slice reads all of the weights, which should not take longer than its own tensors do.
    weights = sum(value.constant.nbytes for node in graph.nodes for value in node.operands if value.constant)
    size = int(max(1, SLICE_BYTES / max(results), weights / sum(results)))
    if size >= batch:
        return compile(graph, threads)
    count = math.ceil(batch / size)
    rounds = math.ceil(count / threads)
    share = math.ceil(batch / (rounds * threads))
    is_even = math.ceil(batch / share / threads) * share * threads <= batch * (1 + _MOST_IDLENESS)
    if count >= threads and is_even and share * max(results) <= _MOST_BYTES_APART:
        return SlicedPlan(graph, share, threads, lambda part: compile(part, 1), budget)
    return SlicedPlan(graph, size, 1, lambda part: compile(part, threads), budget)


class SlicedPlan:
    def __init__(
        self,
        graph: Graph,
        size: int,
        workers: int,
        compile: Callable[[Graph], CompiledPlan],
        budget: IdleBudget,
    ) -> None:
        batch = graph.inputs[0].value.shape[0]
        plans = {length: compile(with_batch(graph, length)) for length in (size, batch % size) if length}
        self.slices = [
            (slice(start, start + size), plans[min(size, batch - start)]) for start in range(0, batch, size)
        ]
        self._types = [value.type for _, value in graph.outputs]
        self.teams: ContextPool[list[dict[CompiledPlan, Context]]] = ContextPool(
            lambda: [{} for _ in range(workers)],
            workers * sum(plan.context_size for plan in plans.values()),
            budget,
        )
        self.constants: Mapping[Hashable, int] = {
            key: held for plan in plans.values() for key, held in plan.constants.items()
        }
        note = f"in slices of {size}" + (", a thread each" if workers > 1 else "")
        self.steps = tuple(
            replace(step, detail=f"{step.detail}, {note}" if step.detail else note)
            for step in plans[size].steps
        )
        self.refusals = plans[size].refusals

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        outputs = [np.empty(type.shape, type.dtype) for type in self._types]
        waiting, team = deque(self.slices), self.teams.take()

        def work(contexts: dict[CompiledPlan, Context]) -> None:
            for rows, plan in drained(waiting):
                if plan not in contexts:
                    contexts[plan] = plan.new_context()
                contexts[plan].run([feed[rows] for feed in feeds], [output[rows] for output in outputs])

        run_in_threads(work, team, stop=waiting.clear)
        self.teams.put_back(team)
        return outputs
