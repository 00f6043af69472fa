"""From a typed graph to a flat list of steps with fixed layouts and a fixed place for every buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph, Node, TensorType, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.queries import is_layer
from dnnlfuse.kernels.copies import CopyingBuilder
from dnnlfuse.kernels.groups import grouped
from dnnlfuse.kernels.lowering import lower, lower_group
from dnnlfuse.kernels.native.costs import channel_block
from dnnlfuse.plan.arena import Arena, plan_arena
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Buffer, Step, Tensor
from dnnlfuse.plan.weights import WeightStore
from dnnlfuse.selectors import Chain, Refusal, Support, partition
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
    plan = CopyingBuilder(graph, weights, target, 0 if results else channel_block(graph, target))
    types = (item.value.type for item in graph.inputs)
    feeds = feeds or [Tensor(Buffer(type.nbytes, is_feed=True), Layout.plain(type)) for type in types]
    for item, feed in zip(graph.inputs, feeds, strict=True):
        plan.place(item.value, feed)
    divided = partition(support)
    units, refusals = grouped(support, target, divided.chains)
    joined: set[Node] = set()
    for unit in units:
        refusals += (
            lower(plan, support, unit) if isinstance(unit, Chain) else lower_group(plan, support, unit)
        )
        if not isinstance(unit, Chain) and plan.steps[-1].origins == origins_of(unit.nodes):
            joined.update(node for inner in unit.nodes[:-1] for node in graph.readers(inner.output))
            joined.update(unit.nodes if is_layer(unit.chains[-1].head) else ())
    refusals[:0] = [refusal for refusal in divided.refusals if refusal.node not in joined]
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
