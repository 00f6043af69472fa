"""A model with feeds to measure it on: the caller's, or plausible ones that are made up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dnnlfuse.capacity import require_memory
from dnnlfuse.errors import InputError
from dnnlfuse.graph import Array, Graph, Input, Shape, TensorType
from dnnlfuse.graph.input_shapes import propose_shapes
from dnnlfuse.graph.queries import sums_products, traits_of
from dnnlfuse.graph.specialize import folded
from dnnlfuse.model import Model, program_of
from dnnlfuse.runtime.feeds import as_feed, as_shape, by_name, in_input_order
from dnnlfuse.runtime.program import Program

Feeds = Mapping[str, ArrayLike] | ArrayLike | None
Shapes = Mapping[str, Sequence[int]] | None

_FEWEST_CALLS, _MOST_CALLS = 3, 100_000
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class Workload:
    model: Model
    feeds: dict[str, Array]
    """In the order of the model's inputs, and in the form that plans take."""

    @classmethod
    def of(cls, model: Model, feeds: Feeds, shapes: Shapes) -> Workload:
        """An input that has no feed is made up, in its given shape or else in one that fits."""
        if not isinstance(model, Model):
            raise InputError(f"expected a model from dnnlfuse.load, not {type(model).__name__}")
        if not isinstance(shapes, Mapping | None):
            raise InputError(f"shapes must map input names to shapes, not be a {type(shapes).__name__}")
        if not isinstance(feeds, Mapping):
            feeds = {} if feeds is None else by_name(program_of(model).graph, [feeds], {})
        if twice := feeds.keys() & (shapes or {}).keys():
            raise InputError(f"input {min(twice)!r} is given both an array and a shape; give one of them")
        given: dict[str, Any] = {**(shapes or {}), **feeds}
        graph = program_of(model).taking(given).graph
        names = [item.name for item in graph.inputs]
        in_input_order(graph, dict.fromkeys([*names, *given]))  # Refuses unknown names.
        arrays = {item.name: as_feed(item, feeds[item.name]) for item in graph.inputs if item.name in feeds}
        known = {**given, **arrays}
        sizes = {item.name: as_shape(item, known[item.name]) for item in graph.inputs if item.name in known}
        if len(sizes) < len(graph.inputs):
            sizes = {name: proposal.shape for name, proposal in propose_shapes(graph, sizes).items()}
        if len(arrays) < len(graph.inputs):
            fixed, rng = folded(graph), np.random.default_rng(0)
            for item in fixed.inputs:
                if item.name not in arrays:
                    arrays[item.name] = as_feed(item, _made_up(fixed, item, sizes[item.name], rng))
        return cls(model, {name: arrays[name] for name in names})

    def unchecked(self) -> Workload:
        """Without `check_finite`, whose checks are no steps and would stop at what is to be reported."""
        graph, settings = self.program.graph, self.program.settings
        return (
            Workload(Model(graph, replace(settings, check_finite=False)), self.feeds)
            if settings.check_finite
            else self
        )

    @property
    def program(self) -> Program:
        """That which takes these feeds."""
        return program_of(self.model).taking(self.feeds)

    @property
    def arrays(self) -> list[Array]:
        return list(self.feeds.values())

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: feed.shape for name, feed in self.feeds.items()}

    @property
    def types(self) -> list[TensorType]:
        return [TensorType.of(feed) for feed in self.arrays]


def check_duration(seconds: float, calls: int | None) -> None:
    if not (isinstance(seconds, Real) and 0 < seconds < float("inf")):
        raise InputError(f"seconds must be a positive number, not {seconds!r}")
    if calls is not None and not (isinstance(calls, Integral) and calls > 0):
        raise InputError(f"calls must be a positive whole number, not {calls!r}")


def warm_up(call: Callable[[], object], seconds: float, calls: int | None) -> None:
    """Wakes the threads and fills the caches."""
    end = perf_counter() + (0 if calls else _WARM_UP_SHARE * seconds)
    call()
    while perf_counter() < end:
        call()


def rounds(seconds: float, calls: int | None, most: int = _MOST_CALLS) -> Iterator[int]:
    """`calls` of them, or else as many as begin within `seconds`."""
    end = perf_counter() + seconds
    for count in range(calls or most):
        if not calls and count >= _FEWEST_CALLS and perf_counter() > end:
            return
        yield count


def _made_up(graph: Graph, item: Input, shape: Shape, rng: np.random.Generator) -> Array:
    """Ids lie within their table, masks and lengths are ones, and other floats lie between 0 and 1."""
    try:
        require_memory(8 * TensorType(shape).size, f"an array of shape {shape}")
    except MemoryError as error:
        raise InputError(f"input {item.name!r} is too large: {error}") from error
    tables, is_length = _uses(graph, item)
    if "mask" in item.name.lower() or "length" in item.name.lower() or is_length:
        return np.ones(shape, item.dtype)
    largest = np.iinfo(item.dtype).max if item.dtype.kind in "iu" else 1 if item.dtype == bool else np.inf
    if tables:
        return rng.integers(0, int(min(*tables, largest + 1)), shape)
    if item.dtype.kind == "f":
        return rng.random(shape, np.float32)
    is_picture = item.dtype.kind in "iu" and item.dtype.itemsize == 1 and len(shape) > 2
    return rng.integers(0, int(largest) + 1, shape) if is_picture else np.ones(shape, item.dtype)


def _uses(graph: Graph, item: Input) -> tuple[list[int], bool]:
    """The sizes of the tables that it indexes, and whether it is a length. MXNet passes both as floats."""
    reached, tables, is_length = {item.value}, [], False
    for node in graph.nodes:
        if traits_of(node).parameters == "indices" and node.inputs[1] in reached:
            if table := node.operands[0].known_type:
                tables.append(max(1, table.shape[node.attrs["axis"]]))
        elif traits_of(node).parameters == "lengths" and node.optional(1) in reached:
            is_length = True
        elif not sums_products(node) and "shape" not in node.op.split("_") and node.optional(0) in reached:
            reached.update(node.outputs)
    return tables, is_length
