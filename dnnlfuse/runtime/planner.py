"""From a graph and its inputs' types to a template."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from dnnlfuse.capacity import release_free_memory
from dnnlfuse.errors import Error, UnsupportedError, within_memory
from dnnlfuse.graph import Graph, Value
from dnnlfuse.graph.builder import COMPLAINTS
from dnnlfuse.graph.stages import Stages
from dnnlfuse.kernels.native.costs import is_faster_at_one_size
from dnnlfuse.onednn.threads import ThreadCount
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.pipeline import optimize
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Tensor
from dnnlfuse.plan.weights import WeightStore
from dnnlfuse.runtime.context_pool import IdleBudget
from dnnlfuse.runtime.dispatch import Dispatcher, Make
from dnnlfuse.runtime.family import CompiledFamily
from dnnlfuse.runtime.finite import CheckedLayers
from dnnlfuse.runtime.footprint import check_footprint, check_results
from dnnlfuse.runtime.parts import Part
from dnnlfuse.runtime.plan_cache import Budget
from dnnlfuse.runtime.plans import CompiledPlan, InterpretedPlan, Template
from dnnlfuse.runtime.schedule import Schedule, schedule
from dnnlfuse.runtime.settings import Settings
from dnnlfuse.runtime.slicing import Slicing
from dnnlfuse.runtime.staging import Staging
from dnnlfuse.runtime.variation import Row, Variation
from dnnlfuse.selectors import Refusal
from dnnlfuse.target import Target

# For each calling thread. A model of over four threads gets more, since it runs more slices at a time.
IDLE_BYTES = 128 << 20
WAY_TO_MORE_MEMORY = "A plan holds a packed copy of the weights, so allow more memory"
_BYTES_WORTH_RELEASING = 1 << 20


class Planner:
    """Holds what a model's plans share. It refers to none, so that they are freed without the collector."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._weights = settings, WeightStore()
        self._budget = Budget(self._weights)
        self._idle = IdleBudget.of(max(IDLE_BYTES, IDLE_BYTES // 4 * settings.threads))

    def new_dispatcher(self, make: Make, rows: Sequence[Row], first_telling_axis: int) -> Dispatcher:
        """The oracle and the search for NaNs interpret a graph, which takes plain sizes."""
        interprets = self._settings.backend.name == "REFERENCE" or self._settings.check_finite
        return Dispatcher(make, None if interprets else Variation(rows, first_telling_axis), self._budget)

    def plan(self, threads: int, typed: Graph, any_size: bool) -> Template:
        if stages := Stages.of(typed):
            return Staging(typed, stages, self.plan(threads, stages.head, any_size), self._new_part, threads)
        if self._settings.backend.name == "REFERENCE" or self._settings.check_finite:
            check_footprint(typed)
        if self._settings.backend.name == "REFERENCE":
            plan: Template = InterpretedPlan(typed)
        else:
            plan = self._optimized(threads, typed, any_size)
        return CheckedLayers(typed, plan) if self._settings.check_finite else plan

    def _new_part(self, graph: Graph, awaited: Mapping[Value, str] = {}) -> Part:
        return Part(graph, self.plan, self.new_dispatcher, awaited)

    def _optimized(self, threads: int, typed: Graph, any_size: bool) -> Template:
        if not any_size:
            check_results(typed)
        with self._planning(typed):
            target = self._target(threads, any_size)
            context = PassContext(self._settings.backend, target.platform, target.microkernels.keys())
            graph = optimize(typed, context)
        compiled = functools.partial(self._compiled, refusals=tuple(context.refusals))
        sliced = Slicing.of(
            graph, threads, lambda part: Part(part, compiled, self.new_dispatcher), self._idle
        )
        return sliced or compiled(threads, graph, any_size)

    def _compiled(self, threads: int, graph: Graph, any_size: bool, refusals: Sequence[Refusal]) -> Template:
        target = self._target(threads, any_size)
        lowered = self._lowered(target, graph)
        if not any_size:
            return CompiledPlan(lowered, target, refusals, self._idle)
        lower_late = functools.partial(self._lowered, replace(target, any_size=False))
        is_slower = is_faster_at_one_size(graph, target)
        return CompiledFamily(lowered, target, refusals, lower_late, (self._budget, self._idle), is_slower)

    def _lowered(
        self, target: Target, graph: Graph, feeds: Sequence[Tensor] = (), results: Sequence[Layout] = ()
    ) -> Schedule:
        if not target.any_size:
            check_footprint(graph)
        packed = self._weights.bytes_made
        with self._planning(graph), ThreadCount(target.threads):  # A primitive keeps its thread count.
            lowered = schedule(graph, self._settings.backend, self._weights, target, feeds, results)
        if self._weights.bytes_made - packed > _BYTES_WORTH_RELEASING:
            release_free_memory()  # Packing weights leaves as much again behind.
        return lowered

    def _target(self, threads: int, any_size: bool) -> Target:
        settings = self._settings
        target = Target.of_this_machine(
            threads, settings.native and settings.backend.fuses, settings.precision == "bf16"
        )
        return replace(target, any_size=any_size)

    @contextmanager
    def _planning(self, graph: Graph) -> Iterator[None]:
        try:
            with within_memory("planning", WAY_TO_MORE_MEMORY):
                yield
        except Error:
            raise
        except (*COMPLAINTS, ctypes.ArgumentError) as error:
            given = ", ".join(str(item.value.type) for item in graph.inputs)
            raise UnsupportedError(
                f"no plan can be made for inputs ({given}): {error!r}. "
                "If the model's file is sound, backend='REFERENCE' may run it."
            ) from error
