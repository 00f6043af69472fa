"""The two kinds of plan: compiled to oneDNN, or interpreted in NumPy."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Array, Graph, Value
from dnnlfuse.kernels.reference import evaluate, reference_step
from dnnlfuse.kernels.steps import Step
from dnnlfuse.kernels.target import Target
from dnnlfuse.kernels.weights import WeightStore
from dnnlfuse.onednn.threads import ThreadCount
from dnnlfuse.runtime.context import Context
from dnnlfuse.runtime.per_thread import PerThread
from dnnlfuse.runtime.schedule import schedule
from dnnlfuse.selectors import Refusal


class Plan(Protocol):
    steps: tuple[Step, ...]
    refusals: tuple[Refusal, ...]

    def run(self, feeds: Sequence[Array]) -> list[Array]: ...


class CompiledPlan:
    """Calls that overlap each borrow a context of their own."""

    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        weights: WeightStore,
        target: Target,
        refusals: Sequence[Refusal],
    ) -> None:
        with ThreadCount(target.threads):  # A primitive keeps the thread count that it was made with.
            self._schedule = schedule(graph, backend, weights, target)
        self.steps, self.refusals = self._schedule.steps, (*refusals, *self._schedule.refusals)
        self.new_context = functools.partial(Context, self._schedule, target)
        self.contexts = PerThread(self.new_context)

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        outputs = [np.empty(type.shape, type.dtype) for type in self._schedule.outputs.values()]
        context = self.contexts.take()
        context.run(feeds, outputs)
        self.contexts.put_back(context)
        return outputs


class InterpretedPlan:
    """The oracle. It shares no pass, layout or buffer with the compiled plan, and needs no oneDNN."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.steps = tuple(map(reference_step, graph.nodes))
        self.refusals: tuple[Refusal, ...] = ()

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        graph = self._graph
        arrays = {item.value: feed for item, feed in zip(graph.inputs, feeds, strict=True)}

        def array(value: Value) -> Array:
            return value.array() if value.constant else arrays[value]

        for node in graph.nodes:
            results = evaluate(node, [value and array(value) for value in node.inputs])
            with np.errstate(all="ignore"):
                arrays |= {
                    value: np.asarray(result, value.dtype)
                    for value, result in zip(node.outputs, results, strict=True)
                }
            for value in node.operands:
                if graph.readers(value)[-1] is node and not graph.is_output(value):
                    arrays.pop(value, None)
        return [np.array(array(value), order="C") for _, value in graph.outputs]
