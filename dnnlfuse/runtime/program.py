"""A graph with its settings, and the plans that have been built for it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dnnlfuse.backends import Backend
from dnnlfuse.capacity import release_free_memory
from dnnlfuse.errors import Error, InputError, UnsupportedError
from dnnlfuse.graph import Array, Graph, Shape, TensorType
from dnnlfuse.graph.builder import COMPLAINTS
from dnnlfuse.graph.declared import specialize_as_declared
from dnnlfuse.graph.stages import Stages
from dnnlfuse.kernels.target import Target
from dnnlfuse.kernels.weights import WeightStore
from dnnlfuse.native.library import is_switched_on, native
from dnnlfuse.onednn import cpu
from dnnlfuse.onednn.threads import default_thread_count
from dnnlfuse.runtime.footprint import check_footprint, check_results
from dnnlfuse.runtime.optimize import optimize
from dnnlfuse.runtime.plans import CompiledPlan, InterpretedPlan, Plan
from dnnlfuse.runtime.slicing import in_slices
from dnnlfuse.runtime.staging import StagedPlan

MAX_PLANS = 32


@dataclass(frozen=True)
class Settings:
    backend: Backend
    threads: int
    precision: str = "f32"
    native: bool = field(default_factory=is_switched_on)
    threads_are_default: bool = False

    def on_this_machine(self) -> Settings:
        """For settings that were made elsewhere: what the user did not choose is decided again."""
        threads = default_thread_count() if self.threads_are_default else self.threads
        return replace(self, threads=threads, native=is_switched_on())


class Program:
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, self.settings = graph, settings
        self.planned: list[Shape] = []
        """The input shapes of the newest plan."""
        # Not a bound method, which would make a cycle and keep native memory until the collector runs.
        self.plan_for = functools.lru_cache(MAX_PLANS)(
            functools.partial(_plan, graph, settings, WeightStore(), self.planned)
        )

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        """`feeds` are C-ordered, and of the inputs' element types."""
        try:
            return self.plan_for(*[feed.shape for feed in feeds]).run(feeds)
        except MemoryError as error:
            raise InputError(f"the call ran out of memory: {error}. Feed smaller arrays.") from error


def _plan(
    graph: Graph, settings: Settings, weights: WeightStore, planned: list[Shape], *shapes: Shape
) -> Plan:
    types = [TensorType(shape, item.dtype) for item, shape in zip(graph.inputs, shapes, strict=True)]
    plan = _plan_typed(settings, weights, specialize_as_declared(graph, types))
    planned[:] = shapes
    release_free_memory()  # Packing weights leaves many megabytes behind.
    return plan


def _plan_typed(settings: Settings, weights: WeightStore, typed: Graph) -> Plan:
    if stages := Stages.of(typed):
        return StagedPlan(stages, functools.partial(_plan_typed, settings, weights))
    if settings.backend.name == "REFERENCE":
        check_footprint(typed)
        return InterpretedPlan(typed)
    check_results(typed)
    try:
        return _compiled(typed, settings, weights)
    except Error:
        raise
    except (*COMPLAINTS, MemoryError, ctypes.ArgumentError) as error:
        raise UnsupportedError(
            f"no plan can be made for inputs ({', '.join(str(item.value.type) for item in typed.inputs)}): "
            f"{error!r}. If the model's file is sound, backend='REFERENCE' may run it."
        ) from error


def _compiled(typed: Graph, settings: Settings, weights: WeightStore) -> Plan:
    optimized, refusals = optimize(typed, settings.backend)
    kernels = native() if settings.native and settings.backend.fuses else None
    bf16 = settings.precision == "bf16" and cpu.has_bf16()

    def compile(graph: Graph, threads: int) -> CompiledPlan:
        check_footprint(graph)
        return CompiledPlan(graph, settings.backend, weights, Target(threads, kernels, bf16), refusals)

    return in_slices(optimized, settings.threads, compile)
