"""Running a graph in which a shape or a branch depends on values that the call computes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from dnnlfuse.graph import Array, Graph
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.graph.stages import Stages, is_deferred
from dnnlfuse.plan.steps import Step
from dnnlfuse.runtime.plan_cache import PlanCache
from dnnlfuse.runtime.plans import Plan
from dnnlfuse.selectors import Refusal

MAX_CONTINUATIONS = 16

_REASON = (
    "a shape or a branch depends on computed values, so this and what follows are planned during the call"
)


class StagedPlan:
    """The head is planned now. The rest is planned for each set of awaited values that the head gives."""

    def __init__(self, stages: Stages, plan: Callable[[Graph], Plan]) -> None:
        self._stages, self.head = stages, plan(stages.head)
        self.rest_for = PlanCache(functools.partial(_plan_rest, stages, plan), MAX_CONTINUATIONS).get
        self.constants = self.head.constants
        deferred = list(filter(is_deferred, stages.rest.nodes))
        blocked = [node for node in deferred if all(value.known_type for value in node.operands)]
        later = Step("deferred", "view", "planned during the call", "", origins_of(deferred))
        self.steps: tuple[Step, ...] = (*self.head.steps, later)
        self.refusals: tuple[Refusal, ...] = (*self.head.refusals, *(Refusal(n, _REASON) for n in blocked))

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        stages, results = self._stages, iter(self.head.run(feeds))
        rest = self.rest_for(*(next(results).tobytes() for _ in stages.awaited))
        later = iter(rest.run([*feeds, *(next(results) for _ in range(stages.passed))]))
        return [next(results if is_ready else later) for is_ready in stages.is_ready]


def _plan_rest(stages: Stages, plan: Callable[[Graph], Plan], *contents: bytes) -> Plan:
    arrays = [
        np.frombuffer(content, value.dtype).reshape(value.shape)
        for value, content in zip(stages.awaited, contents, strict=True)
    ]
    rest = stages.rest_given(arrays)
    return plan(specialize(rest, [item.value.type for item in rest.inputs]))
