"""What a plan is, and the two kinds for one set of shapes: compiled, or interpreted in NumPy."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np

from dnnlfuse.graph import Array, Graph, Node, Value
from dnnlfuse.kernels.reference import evaluate, reference_step
from dnnlfuse.plan.steps import Step
from dnnlfuse.runtime.context import Context
from dnnlfuse.runtime.context_pool import ContextPool, IdleBudget
from dnnlfuse.runtime.schedule import Schedule
from dnnlfuse.selectors import Refusal
from dnnlfuse.sizes import Size
from dnnlfuse.target import Target

Watch = Callable[[Node, Sequence[Array | None], Sequence[Array]], None]
"""Is shown each node, with its inputs and its results."""


class Plan(Protocol):
    """What runs a call with one set of shapes."""

    @property
    def steps(self) -> tuple[Step, ...]: ...

    @property
    def refusals(self) -> tuple[Refusal, ...]: ...

    def run(self, feeds: Sequence[Array]) -> list[Array]: ...


class Template(Protocol):
    """What planning gives: a plan, once its sizes have values."""

    @property
    def sizes(self) -> Sequence[Size]: ...

    @property
    def step_count(self) -> int: ...

    @property
    def is_slower_than_exact(self) -> bool: ...

    def at(self, values: Mapping[Size, int]) -> Plan | None:
        """None if it cannot run with these."""

    def mention(self, refusals: Iterable[Refusal]) -> None:
        """Its plans are to report these too."""


class ExactPlan(ABC):
    """A plan for one set of shapes is its own template."""

    sizes: Sequence[Size] = ()
    is_slower_than_exact = False
    steps: tuple[Step, ...]
    refusals: tuple[Refusal, ...]

    @property
    def step_count(self) -> int:
        return len(self.steps)

    def at(self, values: Mapping[Size, int]) -> Plan:
        return self

    def mention(self, refusals: Iterable[Refusal]) -> None:
        self.refusals += tuple(refusals)

    @abstractmethod
    def run(self, feeds: Sequence[Array]) -> list[Array]: ...


class CompiledPlan(ExactPlan):
    """Calls that overlap each borrow a context of their own."""

    def __init__(
        self, schedule: Schedule, target: Target, refusals: Sequence[Refusal], budget: IdleBudget
    ) -> None:
        self._schedule = schedule
        self.steps, self.refusals = self._schedule.steps, (*refusals, *self._schedule.refusals)
        self.new_context = functools.partial(Context, self._schedule, target)
        self.contexts = ContextPool(self.new_context, budget)

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        outputs = [np.empty(type.shape, type.dtype) for type in self._schedule.outputs.values()]
        context = self.contexts.take()
        context.run(feeds, outputs)
        self.contexts.put_back(context)
        return outputs

    def run_in(self, context: Context, feeds: Sequence[Array], outputs: Sequence[Array]) -> None:
        context.run(feeds, outputs)


class InterpretedPlan(ExactPlan):
    """The oracle. It shares no pass, layout or buffer with the compiled plan, and needs no oneDNN."""

    def __init__(self, graph: Graph, watch: Watch | None = None) -> None:
        self.graph, self._watch = graph, watch
        self.steps = tuple(map(reference_step, graph.nodes))
        self.refusals = ()

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        graph = self.graph
        arrays = {item.value: feed for item, feed in zip(graph.inputs, feeds, strict=True)}

        def array(value: Value) -> Array:
            return value.array() if value.constant else arrays[value]

        for node in graph.nodes:
            inputs = [value and array(value) for value in node.inputs]
            results = evaluate(node, inputs, node.attrs)
            with np.errstate(all="ignore"):
                arrays |= {
                    value: np.asarray(result, value.dtype)
                    for value, result in zip(node.outputs, results, strict=True)
                }
            if self._watch:
                self._watch(node, inputs, [arrays[value] for value in node.outputs])
            for value in node.operands:
                if graph.readers(value)[-1] is node and not graph.is_output(value):
                    arrays.pop(value, None)
        return [np.array(array(value), order="C") for _, value in graph.outputs]
