"""From a typed graph to a flat list of steps with fixed layouts and a fixed place for every buffer."""

from __future__ import annotations

from dataclasses import dataclass

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph, TensorType, Value
from dnnlfuse.kernels.lowering import lower
from dnnlfuse.kernels.native.costs import channel_block
from dnnlfuse.plan.arena import Arena, plan_arena
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Buffer, Step, Tensor
from dnnlfuse.plan.weights import WeightStore
from dnnlfuse.selectors import Refusal, Support, partition
from dnnlfuse.target import Target


@dataclass(frozen=True)
class Schedule:
    steps: tuple[Step, ...]
    refusals: tuple[Refusal, ...]
    feeds: tuple[Buffer, ...]
    outputs: dict[Buffer, TensorType]
    """Allocated afresh for each call, since the caller keeps them."""
    arena: Arena


def schedule(graph: Graph, backend: Backend, weights: WeightStore, target: Target) -> Schedule:
    support = Support(graph, backend, target.platform)
    plan = PlanBuilder(graph, weights, target, channel_block(graph, target))
    feeds = tuple(Buffer(item.value.type.nbytes, is_feed=True) for item in graph.inputs)
    for item, buffer in zip(graph.inputs, feeds, strict=True):
        plan.place(item.value, Tensor(buffer, Layout.plain(item.value.type)))
    divided = partition(support)
    refusals = list(divided.refusals)
    for chain in divided.chains:
        refusals += lower(plan, support, chain)
    outputs: dict[Buffer, TensorType] = {}
    for _, value in graph.outputs:
        outputs[_output_buffer(plan, value, outputs)] = value.type
    return Schedule(tuple(plan.steps), tuple(refusals), feeds, outputs, plan_arena(plan.steps, outputs))


def _output_buffer(plan: PlanBuilder, value: Value, taken: dict[Buffer, TensorType]) -> Buffer:
    """The last step writes straight into the caller's array, if that is all that its buffer holds."""
    plain = Layout.plain(value.type)
    tensor = plan.read(value, plain)
    buffer = tensor.buffer
    if buffer.is_writable and buffer not in taken and buffer.size == value.type.nbytes:
        return buffer
    return plan.copy(value, plain).buffer
