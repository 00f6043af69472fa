"""Quantizing floats on our own kernel, with any constant factor and shift for each channel: see encode.c."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dnnlfuse.graph import Graph, Node, Value
from dnnlfuse.graph.affine import Affine, as_affine
from dnnlfuse.graph.operators.quantized import UINT8, is_per_tensor
from dnnlfuse.graph.queries import is_layer
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.codes import reads_planes
from dnnlfuse.kernels.native import costs, jobs
from dnnlfuse.kernels.native.images import image_read, spaced_read, window_fields
from dnnlfuse.kernels.native.slots import per_channel
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.plan.steps import Quantization
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import alike, varies
from dnnlfuse.target import Target


class Encoding(NamedTuple):
    """codes = affine(x * gates)"""

    nodes: Sequence[Node]
    x: Value
    gates: Value | None
    affine: Affine
    axis: int
    """Of the channels."""

    @classmethod
    def ending(cls, graph: Graph, last: Node, may_take: Callable[[Node], bool]) -> Encoding | None:
        """As many nodes as the kernel takes. It may move ties, as oneDNN does."""
        if (
            last.op != "quantize"
            or last.output.dtype != UINT8
            or not is_per_tensor(last)
            or graph.is_output(last.output)
        ):
            return None
        x, codes, readers = last.operands[0], Quantization.of(last).fixed, _layers_reading(graph, last.output)
        axis = 1 if x.rank in (3, 4) and not any(node.op == "fc" for node in readers) else x.rank - 1
        if not codes or x.dtype != FLOAT32 or not x.rank or not x.type.size or varies(x.shape[axis]):
            return None
        found = cls([last], x, None, Affine(1 / codes.scale, codes.zero_point), axis)
        while graph.sole_reader(found.x) and (node := graph.producer(found.x)) and may_take(node):
            nodes, x = [node, *found.nodes], next((x for x in node.operands if not x.constant), found.x)
            if x is not found.x and (step := as_affine(node, x, axis)):
                found = cls(nodes, x, None, step.then(found.affine), axis)
            elif axis == 1 and (gates := gates_of(node)):
                return cls(nodes, node.other_operand(gates), gates, found.affine, axis)
            else:
                break
        return found

    def factors(self, target: Target) -> Fields:
        channels, panel = self.x.shape[self.axis], target.microkernels["encode"].tile.panel
        return {
            "gains": per_channel(np.broadcast_to(self.affine.scale, channels), panel),
            "offsets": per_channel(np.broadcast_to(self.affine.shift, channels), panel),
        }


def gates_of(node: Node) -> Value | None:
    """If it is the product of an image with a factor for each channel of each sample."""
    if node.op != "mul" or node.output.rank < 3:
        return None
    x, gates = sorted(node.operands, key=lambda value: not alike(value.shape, node.output.shape))
    is_gated = x.type == node.output.type and gates.type == x.type.with_shape(
        (*x.shape[:2], *[1] * (x.rank - 2))
    )
    return gates if is_gated else None


def encode(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    encoding = Encoding.ending(plan.graph, chain.nodes[-1], chain.nodes.__contains__)
    return encode_where_it_lies(plan, encoding) if encoding and encoding.nodes[0] is chain.head else None


def encode_where_it_lies(plan: PlanBuilder, encoding: Encoding) -> NativeProposal | None:
    x, held = encoding.x, plan.layout_of(encoding.x)
    if held.dtype != FLOAT32 or held.block:
        return None
    if encoding.axis == x.rank - 1:
        return encode_from(plan, encoding, Read.plain(x))
    readers = _layers_reading(plan.graph, encoding.nodes[-1].output)
    if (
        readers
        and all(reads_planes(layer) and costs.planes_of_codes_are_faster(plan, layer) for layer in readers)
        and held.matches(Layout.plain(x.type))
        and not encoding.gates
    ):
        return encode_from(plan, encoding, Read.plain(x), in_planes=True)
    spaced = spaced_read(plan, x)
    source = spaced if spaced and spaced.layout.strides[1] == 2 else image_read(plan, x)
    return encode_from(plan, encoding, source) if held.matches(source.layout) else None


def encode_from(
    plan: PlanBuilder, encoding: Encoding, source: Read, in_planes: bool = False
) -> NativeProposal:
    kernel, x, is_rows = plan.target.microkernels["encode"], encoding.x, encoding.axis == encoding.x.rank - 1
    result = (Layout.plain if is_rows or in_planes else Layout.channels_last)(encoding.nodes[-1].output.type)
    image, codes = map(jobs.as_image, (source.layout, result)) if is_rows else (source.layout, result)
    channels, sides = x.shape[encoding.axis], image.shape[2:]
    fields = {
        "window": window_fields(image, codes, Window.over(sides, (1,) * len(sides))),
        "channel_step": 0 if in_planes else 1 if is_rows or channels == 1 else image.strides[1],
        "x": source,
        **encoding.factors(plan.target),
        "gates": encoding.gates and Read.plain(encoding.gates),
    }
    return NativeProposal(
        kernel, fields, result, tuple(node.op for node in encoding.nodes[1:]), precision="int8"
    )


def _layers_reading(graph: Graph, codes: Value) -> list[Node]:
    return [
        reader
        for middle in graph.readers(codes)
        for reader in graph.readers(middle.output)
        if is_layer(reader)
    ]
