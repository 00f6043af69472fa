"""The two kinds of plan: compiled to oneDNN, or interpreted in NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Protocol

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Array, Graph, Node, Value
from dnnlfuse.kernels.reference import evaluate, reference_step
from dnnlfuse.onednn.threads import ThreadCount
from dnnlfuse.plan.steps import Step
from dnnlfuse.plan.weights import WeightStore
from dnnlfuse.runtime.context import Context
from dnnlfuse.runtime.context_pool import ContextPool, IdleBudget
from dnnlfuse.runtime.schedule import schedule
from dnnlfuse.selectors import Refusal
from dnnlfuse.target import Target

Watch = Callable[[Node, Sequence[Array | None], Sequence[Array]], None]
"""Is shown each node, with its inputs and its results."""


class Plan(Protocol):
    steps: tuple[Step, ...]
    refusals: tuple[Refusal, ...]
    constants: Mapping[Hashable, int]
    """The bytes of each constant that it holds, under a key that is equal where plans share one."""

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
        budget: IdleBudget,
    ) -> None:
        with ThreadCount(target.threads):  # A primitive keeps the thread count that it was made with.
            self._schedule = schedule(graph, backend, weights, target)
        self.steps, self.refusals = self._schedule.steps, (*refusals, *self._schedule.refusals)
        self.new_context = functools.partial(Context, self._schedule, target)
        self.context_size = self._schedule.arena.size
        self.contexts = ContextPool(self.new_context, self.context_size, budget)
        buffers = (buffer for step in self.steps if step.call for buffer in step.call.buffers())
        self.constants: Mapping[Hashable, int] = {
            buffer: buffer.size for buffer in buffers if buffer.constant is not None
        }

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        outputs = [np.empty(type.shape, type.dtype) for type in self._schedule.outputs.values()]
        context = self.contexts.take()
        context.run(feeds, outputs)
        self.contexts.put_back(context)
        return outputs


class InterpretedPlan:
    """The oracle. It shares no pass, layout or buffer with the compiled plan, and needs no oneDNN."""

    def __init__(self, graph: Graph, watch: Watch | None = None) -> None:
        self.graph, self._watch = graph, watch
        self.constants: Mapping[Hashable, int] = {
            value.constant.key: value.type.nbytes
            for node in graph.nodes
            for value in node.operands
            if value.constant
        }
        self.steps = tuple(map(reference_step, graph.nodes))
        self.refusals: tuple[Refusal, ...] = ()

    def run(self, feeds: Sequence[Array]) -> list[Array]:
        graph = self.graph
        arrays = {item.value: feed for item, feed in zip(graph.inputs, feeds, strict=True)}

        def array(value: Value) -> Array:
            return value.array() if value.constant else arrays[value]

        for node in graph.nodes:
            inputs = [value and array(value) for value in node.inputs]
            results = evaluate(node, inputs)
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
