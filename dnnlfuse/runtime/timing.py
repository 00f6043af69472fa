"""A stand-in for a plan, which runs the same steps and notes when each began and ended.

Plans know nothing of this, so that ordinary calls pay nothing for it.
"""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

from dnnlfuse.graph import Array, Graph, Node
from dnnlfuse.graph.queries import products_in
from dnnlfuse.plan.steps import Step
from dnnlfuse.runtime.context_pool import ContextPool, IdleBudget
from dnnlfuse.runtime.family import SizedPlan
from dnnlfuse.runtime.plans import CompiledPlan, InterpretedPlan, Plan
from dnnlfuse.runtime.slicing import SlicedPlan, Team
from dnnlfuse.runtime.tour import Tour


class Span(NamedTuple):
    """One run of one step."""

    position: int
    """Of the plan's step that it counts towards."""
    step: Step
    """What ran: that step, or its form for another slice or round."""
    start: float
    end: float
    thread: int
    workers: int = 1
    """How many threads were working side by side, each on slices of its own."""


Note = Callable[[Span], None]
_Compiled = CompiledPlan | SizedPlan


def timed(note: Note) -> Tour:
    """For one thread at a time, and for a plan without the checks of `check_finite`."""

    def stand_in(part: Plan, first: int) -> Plan:
        return _timed(part, lambda span: note(span._replace(position=first + span.position)))

    return Tour(stand_in=stand_in)


def _timed(plan: Plan, note: Note) -> Plan:
    if isinstance(plan, CompiledPlan | SizedPlan):
        return _timed_compiled(plan, note)
    if isinstance(plan, SlicedPlan):
        return _timed_sliced(plan, note)
    assert isinstance(plan, InterpretedPlan)
    return _TimedInterpreter(plan.graph, note)


def _clocked(function: Callable[..., Any], position: int, step: Step, note: Note) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        start = perf_counter()
        result = function(*arguments)
        end = perf_counter()
        note(Span(position, step, start, end, threading.get_ident()))
        return result

    return call


def _timed_compiled(plan: _Compiled, note: Note) -> _Compiled:
    working = [(position, step) for position, step in enumerate(plan.steps) if step.call]

    def new_context() -> Any:
        context = plan.new_context()
        context.calls = [
            (_clocked(function, position, step, note), arguments)
            for (position, step), (function, arguments) in zip(working, context.step_calls, strict=True)
        ]
        return context

    twin = copy.copy(plan)
    twin.new_context = functools.partial(new_context)
    twin.contexts = ContextPool(new_context, IdleBudget.of(0))
    return twin


def _timed_sliced(plan: SlicedPlan, note: Note) -> SlicedPlan:
    shown = plan.steps

    @functools.cache
    def timed_part(length: int) -> CompiledPlan | SizedPlan:
        part = plan.plan_for(length)
        positions = _positions_among(part.steps, shown)
        return _timed_compiled(
            part, lambda span: note(span._replace(position=positions[span.position], workers=plan.workers))
        )

    twin = copy.copy(plan)
    twin.plan_for = timed_part
    twin.teams = ContextPool(lambda: Team(plan.workers), IdleBudget.of(0))
    return twin


def _positions_among(steps: Sequence[Step], shown: Sequence[Step]) -> list[int]:
    """A shorter last slice may have other steps. One that has no match counts towards the one before."""
    if [(step.op, step.origins) for step in steps] == [(step.op, step.origins) for step in shown]:
        return list(range(len(steps)))
    working = [position for position, step in enumerate(shown) if step.call]
    by_origin = {origin: position for position in reversed(working) for origin in shown[position].origins}
    positions = working[:1]
    for step in steps:
        positions.append(by_origin.get(step.origins[0], positions[-1]) if step.origins else positions[-1])
    return positions[1:]


class _TimedInterpreter(InterpretedPlan):
    """Each node's time runs from the end of the one before."""

    def __init__(self, graph: Graph, note: Note) -> None:
        super().__init__(graph, self._lap)
        self._note, self._start = note, 0.0
        self._counted = {
            node: (position, replace(self.steps[position], products=products_in(node)))
            for position, node in enumerate(graph.nodes)
        }

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        self._start = perf_counter()
        return super().run(feeds)

    def _lap(self, node: Node, *_: object) -> None:
        end = perf_counter()
        self._note(Span(*self._counted[node], self._start, end, threading.get_ident()))
        self._start = perf_counter()
