"""A graph that runs within a call of another: a later stage, a loop's body or a slice of a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from dnnlfuse.graph import Array, Constant, Graph, Node, Shape, TensorType, Value
from dnnlfuse.graph.size_arithmetic import MOST_ELEMENTS, whole_numbers
from dnnlfuse.graph.specialize import sizes_in_attributes, specialize, with_sizes
from dnnlfuse.runtime.dispatch import Dispatcher, Make
from dnnlfuse.runtime.plans import Plan, Template
from dnnlfuse.runtime.variation import Row
from dnnlfuse.sizes import Size, varies
from dnnlfuse.sizes.evaluation import Numbers

# What a loop gives or takes has no type beforehand. Its first axis may count the rounds.
_STACKED = (None,)

PlanTyped = Callable[[int, Graph, bool], Template]
"""Takes the threads, a specialized graph, and whether its sizes are symbols."""


class NewDispatcher(Protocol):
    def __call__(self, make: Make, rows: Sequence[Row], first_telling_axis: int) -> Dispatcher: ...


class Part:
    """Its plans depend on its inputs' shapes, the awaited values, and the outer sizes in its attributes."""

    def __init__(
        self, graph: Graph, plan: PlanTyped, new_dispatcher: NewDispatcher, awaited: Mapping[Value, str] = {}
    ) -> None:
        """`awaited` gives each of those values a name."""
        self.sizes = tuple(dict.fromkeys(sizes_in_attributes(graph)))
        rows = [
            *(
                Row(item.name or "shape", _declared(item.value.shape) if item.value.known_type else _STACKED)
                for item in graph.inputs
            ),
            *(Row(name, (None,) * MOST_ELEMENTS) for name in awaited.values()),
            Row("", _declared(self.sizes)),
        ]
        make = functools.partial(_make, graph, tuple(awaited), self.sizes, plan)
        self._dispatcher = new_dispatcher(make, rows, first_telling_axis=0)

    def plan_for(
        self,
        threads: int,
        feeds: Sequence[Array] | Sequence[TensorType],
        values: Mapping[Size, int],
        awaited: Sequence[Array] = (),
    ) -> Plan:
        contents = list(map(_as_numbers, awaited))
        numbers = (*[feed.shape for feed in feeds], *contents, tuple([values[size] for size in self.sizes]))
        fixed = (
            tuple([feed.dtype for feed in feeds]),
            tuple(
                [
                    (TensorType.of(a), b"" if row else a.tobytes())
                    for a, row in zip(awaited, contents, strict=True)
                ]
            ),
        )
        return self._dispatcher.plan_for((threads, numbers, fixed))


def _declared(sizes: Shape) -> list[int | str]:
    return [repr(size) if isinstance(size, Size) else size for size in sizes]


def _as_numbers(array: Array) -> tuple[int, ...]:
    """None at all, unless they could be sizes."""
    could_be_sizes = array.dtype != bool and array.size <= MOST_ELEMENTS
    return tuple(whole_numbers(array) or ()) if could_be_sizes else ()


def _make(
    graph: Graph,
    awaited: Sequence[Value],
    outer: Sequence[Size],
    plan: PlanTyped,
    threads: int,
    numbers: Numbers,
    fixed: Any,
) -> Template:
    (dtypes, contents), count = fixed, len(graph.inputs)
    graph = with_sizes(graph, dict(zip(outer, numbers[-1], strict=True)))
    known: dict[Value, Value] = {}
    for value, row, (type, content) in zip(awaited, numbers[count:], contents, strict=False):
        if row:
            attrs = {"elements": row, "shape": type.shape, "dtype": type.dtype.name}
            graph = replace(graph, nodes=(Node("sizes", (), (value,), attrs), *graph.nodes))
        else:
            known[value] = Value.holding(Constant.of(np.frombuffer(content, type.dtype).reshape(type.shape)))
    typed = specialize(
        graph.with_values(known), list(map(TensorType, numbers[:count], dtypes)), unrolls=False
    )
    return plan(threads, typed, varies(numbers))
