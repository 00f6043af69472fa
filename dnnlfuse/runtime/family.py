"""A compiled plan whose sizes are filled in by each call."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dnnlfuse.capacity import memory_limit
from dnnlfuse.graph import Array
from dnnlfuse.plan.steps import LateCall, NumpyCall, Step
from dnnlfuse.runtime.bindings import Bindings
from dnnlfuse.runtime.context_pool import ContextPool, IdleBudget
from dnnlfuse.runtime.family_context import FamilyContext, Sizes
from dnnlfuse.runtime.late import LateStep, Lower
from dnnlfuse.runtime.plan_cache import Budget
from dnnlfuse.runtime.schedule import Schedule
from dnnlfuse.selectors import Refusal
from dnnlfuse.sizes import Size, resolved, sizes_in
from dnnlfuse.target import Target


class CompiledFamily:
    def __init__(
        self,
        schedule: Schedule,
        target: Target,
        refusals: Sequence[Refusal],
        lower: Lower,
        budgets: tuple[Budget, IdleBudget],
        is_slower_than_exact: bool,
    ) -> None:
        self.schedule, self._bindings = schedule, Bindings(schedule)
        self.steps, self.refusals = schedule.steps, (*refusals, *schedule.refusals)
        calls = (step.call for step in self.steps if isinstance(step.call, LateCall))
        self.late = {call: LateStep(call, lower, budgets[0]) for call in calls}
        self.is_slower_than_exact = is_slower_than_exact or bool(self.late)
        self._bytes = schedule.arena.size + sum(buffer.size for buffer in schedule.outputs)
        self._types = [(type.shape, type.dtype) for type in schedule.outputs.values()]
        self.sizes, self.step_count = tuple(self._sizes()), len(self.steps)
        self.new_context = functools.partial(FamilyContext, schedule, target, self._bindings, self.late)
        self.contexts = ContextPool(self.new_context, budgets[1])

    def mention(self, refusals: Iterable[Refusal]) -> None:
        self.refusals += tuple(refusals)

    def at(self, values: Mapping[Size, int]) -> SizedPlan | None:
        """None if it would not fit in memory."""
        if resolved(self._bytes, values) > memory_limit():
            return None
        return SizedPlan(
            self, Sizes(values, np.array([*map(values.__getitem__, self._bindings.sizes), 0], np.int64))
        )

    def output_types(self, values: Mapping[Size, int]) -> list[tuple[list[int], np.dtype[Any]]]:
        return [
            ([values[size] if type(size) is Size else size for size in shape], dtype)
            for shape, dtype in self._types
        ]

    def _sizes(self) -> Iterator[Size]:
        arena = self.schedule.arena
        yield from self._bindings.sizes
        yield from sizes_in([self._bytes, arena.size, self._types])
        for step in self.steps:
            yield from sizes_in((step.shape, step.products))
            if isinstance(call := step.call, NumpyCall | LateCall):
                yield from sizes_in(call.attrs) if isinstance(call, NumpyCall) else self.late[call].sizes
                for tensor in filter(None, call.tensors):
                    yield from (
                        *tensor.sizes,
                        *sizes_in((arena.offsets.get(tensor.buffer), tensor.buffer.size)),
                    )


class SizedPlan:
    """A family's plan for one call's sizes. It is cheap to make."""

    def __init__(self, family: CompiledFamily, sizes: Sizes) -> None:
        self.family, self._sizes = family, sizes
        self.new_context, self.contexts = family.new_context, family.contexts
        self._types = family.output_types(sizes.values)

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        outputs = [np.empty(shape, dtype) for shape, dtype in self._types]
        context = self.contexts.take()
        self.run_in(context, feeds, outputs)
        self.contexts.put_back(context)
        return outputs

    def run_in(self, context: FamilyContext, feeds: Sequence[Array], outputs: Sequence[Array]) -> None:
        context.resize(self._sizes)
        context.run(feeds, outputs)

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(map(self._shown, self.family.steps))

    @property
    def refusals(self) -> tuple[Refusal, ...]:
        late = (step.schedule_at(self._sizes.values) for step in self.family.late.values())
        return (*self.family.refusals, *(refusal for schedule in late for refusal in schedule.refusals))

    def _shown(self, step: Step) -> Step:
        values = self._sizes.values
        step = replace(step, shape=resolved(step.shape, values), products=resolved(step.products, values))
        if not isinstance(step.call, LateCall):
            return step
        late = self.family.late[step.call]
        main = next((each for each in late.schedule_at(values).steps if each.op == step.op), step)
        tied = dict.fromkeys(name for size in late.sizes for name in size.symbols)
        step = replace(step, engine=main.engine, impl=main.impl, precision=main.precision, detail=main.detail)
        return step.noted(f"compiled for each {' and '.join(tied)}" if tied else "")
