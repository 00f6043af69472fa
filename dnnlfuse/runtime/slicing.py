"""Running a large batch in slices, so that what one layer writes is still in cache for the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dnnlfuse.graph import Array, Graph
from dnnlfuse.graph.batch import separable_batch, with_batch
from dnnlfuse.runtime.plans import CompiledPlan, Plan

# What the largest tensor of one slice may take. A layer works on up to three such at a time.
SLICE_BYTES = 4 << 20


def in_slices(graph: Graph, compile: Callable[[Graph], CompiledPlan]) -> Plan:
    """A plan for the graph: a sliced one, if the batch is separable and too large for the cache."""
    batch = separable_batch(graph)
    largest = max((node.output.type.nbytes for node in graph.nodes), default=0)
    if batch <= 1 or largest <= SLICE_BYTES:
        return compile(graph)
    return SlicedPlan(graph, batch, max(1, SLICE_BYTES * batch // largest), compile)


class SlicedPlan:
    def __init__(self, graph: Graph, batch: int, size: int, compile: Callable[[Graph], CompiledPlan]) -> None:
        plans = {length: compile(with_batch(graph, length)) for length in (size, batch % size) if length}
        self._slices = [
            (slice(start, start + size), plans[min(size, batch - start)]) for start in range(0, batch, size)
        ]
        self._types = [value.type for _, value in graph.outputs]
        note = f"in slices of {size}"
        self.steps = tuple(
            replace(step, detail=f"{step.detail}, {note}" if step.detail else note)
            for step in plans[size].steps
        )
        self.refusals = plans[size].refusals

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        outputs = [np.empty(type.shape, type.dtype) for type in self._types]
        for rows, plan in self._slices:
            plan.run_into([feed[rows] for feed in feeds], [output[rows] for output in outputs])
        return outputs
