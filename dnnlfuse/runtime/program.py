"""A graph with its settings, and the plans that have been built for it."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from dnnlfuse.errors import InputError, warn, within_memory
from dnnlfuse.graph import Array, Graph, Shape, TensorType
from dnnlfuse.graph.declared import specialize_as_declared
from dnnlfuse.graph.operators.sampling import Streams, continuing
from dnnlfuse.graph.queries import has_seeds
from dnnlfuse.graph.shape_advice import advising
from dnnlfuse.graph.values import MAX_RANK
from dnnlfuse.kernels.native.costs import onednn_int8_is_slow
from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.onednn.threads import cause_of_short_team, team_size
from dnnlfuse.runtime.finite import CheckedEnds
from dnnlfuse.runtime.planner import WAY_TO_MORE_MEMORY, Planner
from dnnlfuse.runtime.plans import Plan, Template
from dnnlfuse.runtime.settings import Settings
from dnnlfuse.runtime.variation import Row
from dnnlfuse.sizes import varies
from dnnlfuse.sizes.evaluation import Numbers
from dnnlfuse.target import Target

_MAX_OVERRIDES = 4
_NODES_SOON_PLANNED = 64


class Program:
    def __init__(self, graph: Graph, settings: Settings, streams: Streams | None = None) -> None:
        self.graph, self.settings = graph, settings
        self._streams = {} if streams is None and has_seeds(graph) else streams
        self.last_shapes: Sequence[Shape] = ()
        """Of the inputs, when a plan was last found for them."""
        self._uses_openmp = settings.backend.name != "REFERENCE"
        # A free batch alone does not tell that shapes will vary: nearly every file has one.
        telling_axis = 1 if _starts_with_a_family(graph, settings) else MAX_RANK
        planner, rows = Planner(settings), [Row(item.name, item.shape) for item in graph.inputs]
        self._plan_for = planner.new_dispatcher(
            _Root(graph, settings, planner), rows, first_telling_axis=telling_axis
        ).plan_for
        self._overriding = functools.lru_cache(_MAX_OVERRIDES)(
            functools.partial(_overriding, graph, settings, self._streams)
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
        plan = self._plan_for((self.threads, shapes, None))
        self.last_shapes = shapes
        return plan

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        """`feeds` are C-ordered, and of the inputs' element types."""
        try:
            plan = self.plan_for(*[feed.shape for feed in feeds])
            if self._streams is None:
                return plan.run(feeds)
            with continuing(self._streams):
                return plan.run(feeds)
        except MemoryError as error:
            raise InputError(f"the call ran out of memory: {error}. Feed smaller arrays.") from error


def _starts_with_a_family(graph: Graph, settings: Settings) -> bool:
    """If its file frees sizes. Not where oneDNN may be faster at one size, nor if a second plan is cheap."""
    has_c_kernels = settings.backend.fuses and settings.native
    if settings.precision != "f32" or not has_c_kernels or len(graph.nodes) <= _NODES_SOON_PLANNED:
        return False
    has_codes = any(node.op == "dequantize" for node in graph.nodes)
    return not has_codes or onednn_int8_is_slow(
        Target.of_this_machine(1, with_c_kernels=True, wants_bf16=False)
    )


def _overriding(graph: Graph, settings: Settings, streams: Streams | None, *names: str) -> Program:
    with no_fork():
        return Program(graph.overriding(names), settings, streams)


class _Root:
    """Plans the graph itself, and not a part of it."""

    def __init__(self, graph: Graph, settings: Settings, planner: Planner) -> None:
        self._graph, self._settings, self._planner = graph, settings, planner
        self._has_warned = False

    def __call__(self, threads: int, shapes: Numbers, _: Hashable) -> Template:
        self._mention_short_team(threads)
        graph, any_size = self._graph, varies(shapes)
        types = [TensorType(shape, item.dtype) for item, shape in zip(graph.inputs, shapes, strict=True)]
        with (
            within_memory("planning", WAY_TO_MORE_MEMORY),
            nullcontext() if any_size else advising(graph, types),
        ):
            typed = specialize_as_declared(graph, types)
        plan = self._planner.plan(threads, typed, any_size)
        return CheckedEnds(graph, plan) if self._settings.check_finite else plan

    def _mention_short_team(self, threads: int) -> None:
        wanted = self._settings.threads
        if threads < wanted and not self._has_warned:
            self._has_warned = True
            warn(f"the model runs on {threads} of its {wanted} threads: {cause_of_short_team()}.")
