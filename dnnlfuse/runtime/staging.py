"""Running a graph in which a shape, a branch or a number of rounds depends on computed values."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from dnnlfuse.errors import Error
from dnnlfuse.graph import Array, Graph, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.stages import Stages, is_blocked
from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.plan.steps import Step
from dnnlfuse.runtime.loops import Loop
from dnnlfuse.runtime.parts import Part
from dnnlfuse.runtime.plans import Plan, Template
from dnnlfuse.runtime.tour import Guide, Tour
from dnnlfuse.selectors import Refusal
from dnnlfuse.sizes import Size, resolved, sizes_in

_UNSEEN = "a call with made-up feeds does not get past it, so what follows is not shown"
_DIRECT = Guide()


class Staging:
    """The head is planned now. Each later part has plans of its own, for families of shapes too."""

    def __init__(
        self, graph: Graph, stages: Stages, head: Template, new_part: Callable[..., Part], threads: int
    ) -> None:
        self.stages, self._head, self.threads = stages, head, threads
        self.outputs = [value for _, value in graph.outputs]
        self.blocked = [*stages.loops, *filter(is_blocked, stages.rest.nodes)]
        self.loops = [Loop(node, new_part) for node in stages.loops]
        names = {value: (graph.producer(value) or self.blocked[0]).name for value in stages.awaited}
        self.rest = new_part(stages.rest, names)
        in_inputs = sizes_in([item.value.shape for item in graph.inputs])
        self.sizes = (*head.sizes, *self.rest.sizes, *in_inputs)
        self.step_count, self.is_slower_than_exact = head.step_count, head.is_slower_than_exact
        self.refusals: tuple[Refusal, ...] = ()

    def mention(self, refusals: Iterable[Refusal]) -> None:
        self.refusals += tuple(refusals)

    def at(self, values: Mapping[Size, int]) -> StagedPlan | None:
        head = self._head.at(values)
        return StagedPlan(self, head, values) if head else None


class StagedPlan:
    def __init__(self, staging: Staging, head: Plan, values: Mapping[Size, int]) -> None:
        self._staging, self._head, self._values = staging, head, values

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        return self.run_with(_DIRECT, feeds)

    def run_with(self, guide: Guide, feeds: Sequence[Array]) -> list[Array]:
        staging, head = self._staging, self._staging.stages.head
        guide.mention(staging.refusals)
        early = guide.run(self._head, feeds)
        arrays = dict(zip((item.value for item in head.inputs), feeds, strict=True))
        arrays.update(zip((value for _, value in head.outputs), early, strict=True))
        for loop in staging.loops:
            self._run_loop(guide, loop, arrays)
        taken = [arrays[item.value] for item in staging.stages.rest.inputs]
        awaited = [arrays[value] for value in staging.stages.awaited]

        def run_rest(within: Guide, contents: Sequence[Array]) -> list[Array]:
            return within.run(staging.rest.plan_for(staging.threads, taken, self._values, contents), taken)

        results = iter(early), iter(run_rest(guide, awaited))
        guide.branch(
            staging.blocked, lambda other: run_rest(other, [~x if x.dtype == bool else x for x in awaited])
        )
        return [next(results[value.known_type is None]) for value in staging.outputs]

    def _run_loop(self, guide: Guide, loop: Loop, arrays: dict[Value, Array]) -> None:
        inside = guide.inside(loop.node)
        operands = [
            value
            and (
                np.array(value.array(), order="C") if value.constant and at < loop.own else arrays.get(value)
            )
            for at, value in enumerate(loop.node.inputs)
        ]
        results = loop.run(
            operands,
            lambda body, feeds: inside.run(body.plan_for(self._staging.threads, feeds, {}), feeds),
            guide.most_rounds,
        )
        arrays.update(zip(loop.node.outputs, results, strict=False))

    @property
    def steps(self) -> tuple[Step, ...]:
        with no_fork():
            return tuple(self._tour.steps)

    @property
    def refusals(self) -> tuple[Refusal, ...]:
        with no_fork():
            return tuple(self._tour.refusals)

    @functools.cached_property
    def _tour(self) -> Tour:
        """Only a call can tell what the later parts are, so one is made, on ones or else on zeros."""
        inputs = [item.value for item in self._staging.stages.head.inputs]
        tours = []
        for fill in (1, 0):
            tours.append(tour := Tour(explores=True))
            with contextlib.suppress(Error):
                tour.run(self, [np.full(resolved(x.shape, self._values), fill, x.dtype) for x in inputs])
                return tour
        furthest = max(tours, key=lambda each: len(each.steps))
        shown = {origin for step in furthest.steps for origin in step.origins}
        unseen = [
            node
            for node in (*self._staging.stages.loops, *self._staging.stages.rest.nodes)
            if not shown.issuperset(node.origins)
        ]
        furthest.steps.append(Step("deferred", "view", "planned by the first call", "", origins_of(unseen)))
        furthest.mention([Refusal(node, _UNSEEN) for node in unseen[:1]])
        return furthest
