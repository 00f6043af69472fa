"""A graph with its settings, and the plans that have been built for it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dnnlfuse.backends import Backend
from dnnlfuse.capacity import release_free_memory
from dnnlfuse.errors import Error, InputError, UnsupportedError, warn, within_memory
from dnnlfuse.graph import Array, Graph, Shape, TensorType
from dnnlfuse.graph.builder import COMPLAINTS
from dnnlfuse.graph.declared import specialize_as_declared
from dnnlfuse.graph.shape_advice import advising
from dnnlfuse.graph.stages import Stages
from dnnlfuse.native.library import is_switched_on
from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.onednn.threads import cause_of_short_team, default_thread_count, team_size
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.pipeline import optimize
from dnnlfuse.plan.weights import WeightStore
from dnnlfuse.runtime.context_pool import IdleBudget
from dnnlfuse.runtime.finite import CheckedEnds, CheckedLayers
from dnnlfuse.runtime.footprint import check_footprint, check_results
from dnnlfuse.runtime.plan_cache import PlanCache
from dnnlfuse.runtime.plans import CompiledPlan, InterpretedPlan, Plan
from dnnlfuse.runtime.slicing import in_slices
from dnnlfuse.runtime.staging import StagedPlan
from dnnlfuse.target import Target

MAX_PLANS = 32
_MAX_OVERRIDES = 4
# For each calling thread. A model of over four threads gets more, since it runs more slices at a time.
IDLE_BYTES = 128 << 20
_BYTES_WORTH_RELEASING = 1 << 20


@dataclass(frozen=True)
class Settings:
    backend: Backend
    threads: int
    precision: str = "f32"
    native: bool = field(default_factory=is_switched_on)
    threads_are_default: bool = False
    check_finite: bool = False

    def on_this_machine(self) -> Settings:
        """For settings that were made elsewhere: what the user did not choose is decided again."""
        threads = default_thread_count() if self.threads_are_default else self.threads
        return replace(self, threads=threads, native=is_switched_on())


class Program:
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, self.settings = graph, settings
        self.planned: list[Shape] = []
        """The input shapes of the newest plan."""
        self._uses_openmp = settings.backend.name != "REFERENCE"
        # The planner does not refer back: a cycle would keep native memory until the collector runs.
        self._plans = PlanCache(_Planner(graph, settings, self.planned).for_shapes, MAX_PLANS).get
        self._overriding = functools.lru_cache(_MAX_OVERRIDES)(
            functools.partial(_overriding, graph, settings)
        )

    @property
    def threads(self) -> int:
        """How many a call from this thread gets."""
        return team_size(self.settings.threads) if self._uses_openmp else self.settings.threads

    def taking(self, given: Mapping[str, Any]) -> Program:
        """This program or, where `given` overrides stored values, one that has those as inputs."""
        stored = self.graph.overridable
        names = sorted(stored.keys() & given.keys()) if stored and isinstance(given, Mapping) else ()
        return self._overriding(*names) if names else self

    def plan_for(self, *shapes: Shape) -> Plan:
        return self._plans(self.threads, *shapes)

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        """`feeds` are C-ordered, and of the inputs' element types."""
        try:
            return self._plans(self.threads, *[feed.shape for feed in feeds]).run(feeds)
        except MemoryError as error:
            raise InputError(f"the call ran out of memory: {error}. Feed smaller arrays.") from error


def _overriding(graph: Graph, settings: Settings, *names: str) -> Program:
    with no_fork():
        return Program(graph.overriding(names), settings)


class _Planner:
    """Holds what a program's plans share."""

    def __init__(self, graph: Graph, settings: Settings, planned: list[Shape]) -> None:
        self._graph, self._settings, self._planned = graph, settings, planned
        self._weights = WeightStore()
        self._budget = IdleBudget.of(max(IDLE_BYTES, IDLE_BYTES // 4 * settings.threads))
        self._has_warned = False

    def for_shapes(self, threads: int, *shapes: Shape) -> Plan:
        self._mention_short_team(threads)
        graph, packed = self._graph, self._weights.bytes_made
        types = [TensorType(shape, item.dtype) for item, shape in zip(graph.inputs, shapes, strict=True)]
        with within_memory("planning", "A plan holds a packed copy of the weights, so allow more memory"):
            with advising(graph, types):
                typed = specialize_as_declared(graph, types)
            plan = self._staged(threads, typed)
        self._planned[:] = shapes
        if self._weights.bytes_made - packed > _BYTES_WORTH_RELEASING:
            release_free_memory()  # Packing weights leaves as much again behind.
        return CheckedEnds(graph, plan) if self._settings.check_finite else plan

    def _mention_short_team(self, threads: int) -> None:
        wanted = self._settings.threads
        if threads < wanted and not self._has_warned:
            self._has_warned = True
            warn(f"the model runs on {threads} of its {wanted} threads: {cause_of_short_team()}.")

    def _staged(self, threads: int, typed: Graph) -> Plan:
        if stages := Stages.of(typed):
            return StagedPlan(stages, functools.partial(self._staged, threads))
        if not self._settings.check_finite:
            return self._whole(threads, typed)
        check_footprint(typed)
        return CheckedLayers(typed, self._whole(threads, typed))

    def _whole(self, threads: int, typed: Graph) -> Plan:
        if self._settings.backend.name == "REFERENCE":
            check_footprint(typed)
            return InterpretedPlan(typed)
        check_results(typed)
        try:
            return self._compiled(threads, typed)
        except Error:
            raise
        except (*COMPLAINTS, ctypes.ArgumentError) as error:
            given = ", ".join(str(item.value.type) for item in typed.inputs)
            raise UnsupportedError(
                f"no plan can be made for inputs ({given}): {error!r}. "
                "If the model's file is sound, backend='REFERENCE' may run it."
            ) from error

    def _compiled(self, threads: int, typed: Graph) -> Plan:
        settings = self._settings
        with_c_kernels = settings.native and settings.backend.fuses
        target = Target.of_this_machine(threads, with_c_kernels, settings.precision == "bf16")
        context = PassContext(settings.backend, target.platform)
        optimized = optimize(typed, context)

        def compile(graph: Graph, threads: int) -> CompiledPlan:
            check_footprint(graph)
            share = replace(target, threads=threads)
            return CompiledPlan(graph, settings.backend, self._weights, share, context.refusals, self._budget)

        return in_slices(optimized, threads, compile, self._budget)
