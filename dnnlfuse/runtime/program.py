"""A graph with its settings, and the plans that have been built for it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Array, Graph, Shape, TensorType
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.kernels.weights import WeightStore
from dnnlfuse.runtime.optimize import optimize
from dnnlfuse.runtime.plans import CompiledPlan, InterpretedPlan, Plan
from dnnlfuse.runtime.slicing import in_slices

MAX_PLANS = 32


@dataclass(frozen=True)
class Settings:
    backend: Backend
    threads: int


class Program:
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, self.settings = graph, settings
        # Not a bound method, which would make a cycle and keep native memory until the collector runs.
        self.plan_for = functools.lru_cache(MAX_PLANS)(
            functools.partial(_plan, graph, settings, WeightStore())
        )

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        """`feeds` are C-ordered, and of the inputs' element types."""
        return self.plan_for(*[feed.shape for feed in feeds]).run(feeds)


def _plan(graph: Graph, settings: Settings, weights: WeightStore, *shapes: Shape) -> Plan:
    typed = specialize(
        graph, [TensorType(shape, item.dtype) for item, shape in zip(graph.inputs, shapes, strict=True)]
    )
    if settings.backend.name == "REFERENCE":
        return InterpretedPlan(typed)
    typed, refusals = optimize(typed, settings.backend)
    return in_slices(
        typed, lambda graph: CompiledPlan(graph, settings.backend, weights, settings.threads, refusals)
    )
