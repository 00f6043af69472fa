"""The late steps of a plan for any size, each lowered to oneDNN for the sizes that calls give it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence

from dnnlfuse.graph import Graph
from dnnlfuse.graph.specialize import sizes_in_attributes, specialize, with_sizes
from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Buffer, LateCall, Tensor
from dnnlfuse.runtime.plan_cache import Budget, PlanCache
from dnnlfuse.runtime.schedule import Schedule
from dnnlfuse.sizes import Size, resolved

_MOST_SIZES = 256

Lower = Callable[[Graph, Sequence[Tensor], Sequence[Layout]], Schedule]
"""Takes where the inputs lie, and the layouts of the outputs."""


class LateStep:
    def __init__(self, call: LateCall, lower: Lower, budget: Budget) -> None:
        self._call, self._lower = call, lower
        in_tensors = (size for tensor in call.tensors for size in tensor.sizes)
        self.sizes = tuple(dict.fromkeys([*in_tensors, *sizes_in_attributes(call.graph)]))
        self._schedules, self._planning = PlanCache[Schedule](budget, _MOST_SIZES), threading.RLock()

    def schedule_at(self, values: Mapping[Size, int]) -> Schedule:
        key = tuple(map(values.__getitem__, self.sizes))
        if schedule := self._schedules.get(key):
            return schedule
        with no_fork(), self._planning:
            return self._schedules.get(key) or self._schedules.add(key, lambda: self._lowered(values))

    def keeps(self, schedule: Schedule) -> bool:
        return any(kept is schedule for _, kept in self._schedules)

    def _lowered(self, values: Mapping[Size, int]) -> tuple[Schedule, int]:
        graph, tensors = self._call.graph, self._call.tensors
        feeds = [
            Tensor(Buffer(0, is_feed=True), tensor.layout.at(values), resolved(tensor.offset, values))
            for tensor in tensors[: len(graph.inputs)]
        ]
        typed = specialize(with_sizes(graph, values), [feed.layout.type for feed in feeds])
        lowered = self._lower(typed, feeds, [tensor.layout.at(values) for tensor in tensors[len(feeds) :]])
        return lowered, len(lowered.steps)
