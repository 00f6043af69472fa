"""From a typed graph to a flat list of steps with fixed layouts and a fixed place for every buffer."""

from __future__ import annotations

from dataclasses import dataclass

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph, TensorType, Value
from dnnlfuse.graph.queries import (
    is_depthwise,
    is_int8,
)
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.lowering import lower
from dnnlfuse.kernels.steps import Buffer, Step, Tensor
from dnnlfuse.kernels.target import Target
from dnnlfuse.kernels.weights import WeightStore
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import cpu
from dnnlfuse.runtime.arena import Arena, plan_arena
from dnnlfuse.selectors import Refusal, Support, partition


@dataclass(frozen=True)
class Schedule:
    steps: tuple[Step, ...]
    refusals: tuple[Refusal, ...]
    feeds: tuple[Buffer, ...]
    outputs: dict[Buffer, TensorType]
    """Allocated afresh for each call, since the caller keeps them."""
    arena: Arena


def schedule(graph: Graph, backend: Backend, weights: WeightStore, target: Target) -> Schedule:
    support = Support(graph, backend, cpu.features())
    space = Workspace(graph, weights, target, _channel_block(graph, target))
    feeds = tuple(Buffer(item.value.type.nbytes, is_feed=True) for item in graph.inputs)
    for item, buffer in zip(graph.inputs, feeds, strict=True):
        space.place(item.value, Tensor(buffer, Layout.plain(item.value.type)))
    divided = partition(support)
    refusals = list(divided.refusals)
    for chain in divided.chains:
        refusals += lower(space, support, chain)
    outputs: dict[Buffer, TensorType] = {}
    for _, value in graph.outputs:
        outputs[_output_buffer(space, value, outputs)] = value.type
    return Schedule(tuple(space.steps), tuple(refusals), feeds, outputs, plan_arena(space.steps, outputs))


def _channel_block(graph: Graph, target: Target) -> int:
    """oneDNN's depthwise kernels are faster on blocks. Its dense ones, and ours, take channels last."""
    if target.is_avx2 or target.bf16:
        return 0
    return cpu.float_lanes() if any(is_depthwise(node) and not is_int8(node) for node in graph.nodes) else 0


def _output_buffer(space: Workspace, value: Value, taken: dict[Buffer, TensorType]) -> Buffer:
    """The last step writes straight into the caller's array, if that is all that its buffer holds."""
    plain = Layout.plain(value.type)
    tensor = space.read(value, plain)
    buffer = tensor.buffer
    if buffer.is_writable and buffer not in taken and buffer.size == value.type.nbytes:
        return buffer
    return space.copy(value, plain).buffer
