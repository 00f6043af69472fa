"""Concatenations of images that are written in place, each part by the kernel that computes it."""

from __future__ import annotations

from dnnlfuse.graph import Graph, Node, Value
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Tensor


class InPlaceConcats:
    def __init__(self, graph: Graph) -> None:
        self._owners: dict[Value, tuple[Value, int]] = {}
        """For each part: the outermost concatenation that holds it, and its first channel there."""
        self._tensors: dict[Value, Tensor] = {}
        for node in filter(_joins_channels, reversed(graph.nodes)):
            whole, start = self._owners.get(node.output, (node.output, 0))
            for part in node.operands:
                self._owners.setdefault(part, (whole, start))
                start += part.shape[1]

    def layout_for(self, value: Value) -> Layout:
        """Channels last: inside the concatenation that will hold it, if one will."""
        whole, _ = self._owners.get(value, (value, 0))
        return Layout.channels_last(value.type).with_pitch(whole.shape[1])

    def holds(self, value: Value) -> bool:
        return value in self._owners

    def is_begun(self, concat: Node) -> bool:
        whole, _ = self._owners.get(concat.output, (concat.output, 0))
        return _joins_channels(concat) and whole in self._tensors

    def place_of(self, value: Value) -> Tensor:
        whole, start = self._owners.get(value, (value, 0))
        tensor = self._tensors.setdefault(whole, Tensor.fresh(Layout.channels_last(whole.type)))
        return Tensor(tensor.buffer, self.layout_for(value), start * value.dtype.itemsize)


def _joins_channels(node: Node) -> bool:
    is_image = node.output.rank == 4 and all(
        part.dtype == FLOAT32 and part.type.size for part in node.operands
    )
    return node.op == "concat" and is_image and node.attrs["axis"] % 4 == 1
