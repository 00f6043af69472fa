"""From a typed graph to a flat list of steps with fixed layouts and a fixed place for every buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph, TensorType, Value
from dnnlfuse.kernels.any_size import AnySizeBuilder
from dnnlfuse.kernels.lowering import lower
from dnnlfuse.kernels.native.costs import channel_block
from dnnlfuse.plan.arena import Arena, plan_arena
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Buffer, Step, Tensor
from dnnlfuse.plan.weights import WeightStore
from dnnlfuse.selectors import Refusal, Support, partition
from dnnlfuse.sizes import alike
from dnnlfuse.target import Target


@dataclass(frozen=True, eq=False)
class Schedule:
    steps: tuple[Step, ...]
    refusals: tuple[Refusal, ...]
    feeds: tuple[Buffer, ...]
    outputs: dict[Buffer, TensorType]
    """Allocated afresh for each call, since the caller keeps them."""
    arena: Arena


def schedule(
    graph: Graph,
    backend: Backend,
    weights: WeightStore,
    target: Target,
    feeds: Sequence[Tensor] = (),
    results: Sequence[Layout] = (),
) -> Schedule:
    """The inputs and the outputs are in C order, unless `feeds` and `results` say otherwise."""
    support = Support(graph, backend, target.platform)
    builder = AnySizeBuilder if target.any_size else PlanBuilder
    plan = builder(graph, weights, target, 0 if results else channel_block(graph, target))
    types = (item.value.type for item in graph.inputs)
    feeds = feeds or [Tensor(Buffer(type.nbytes, is_feed=True), Layout.plain(type)) for type in types]
    for item, feed in zip(graph.inputs, feeds, strict=True):
        plan.place(item.value, feed)
    divided = partition(support)
    refusals = list(divided.refusals)
    for chain in divided.chains:
        refusals += lower(plan, support, chain)
    outputs: dict[Buffer, TensorType] = {}
    for (_, value), layout in zip_longest(graph.outputs, results):
        outputs[_output_buffer(plan, value, layout or Layout.plain(value.type), outputs)] = value.type
    buffers = tuple(feed.buffer for feed in feeds)
    return Schedule(tuple(plan.steps), tuple(refusals), buffers, outputs, plan_arena(plan.steps, outputs))


def _output_buffer(
    plan: PlanBuilder, value: Value, layout: Layout, taken: dict[Buffer, TensorType]
) -> Buffer:
    """The last step writes straight into the caller's array, if that is all that its buffer holds."""
    buffer = plan.read(value, layout).buffer
    if buffer.is_writable and buffer not in taken and alike(buffer.size, value.type.nbytes):
        return buffer
    return plan.copy(value, layout).buffer
