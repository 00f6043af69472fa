"""Concatenations that are written in place, each part by the kernel that computes it."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.graph import Graph, Node, Shape, Value
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Tensor


class InPlaceConcats:
    """The first part that is written decides the order of the axes. An output offers C order first."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._owners: dict[Value, tuple[Value, Shape]] = {}
        """For each part: the outermost concatenation that holds it, and its first element there."""
        self._tensors: dict[Value, Tensor] = {}
        for node in filter(_joins_floats, reversed(graph.nodes)):
            whole, corner = self._owner(node.output)
            axis, start = node.attrs["axis"] % whole.rank, list(corner)
            for part in node.operands:
                if not graph.is_output(part):
                    self._owners.setdefault(part, (whole, tuple(start)))
                start[axis] += part.shape[axis]

    def layout_within(self, value: Value, style: Layout) -> Layout | None:
        """Its place in a concatenation, which has the order of `style` if it has none yet."""
        if value not in self._owners:
            return None
        return Layout(value.shape, value.dtype, next(self._wholes(value, style.order)).strides)

    def layout_for(self, image: Value) -> Layout:
        """Channels last: inside the concatenation that will hold it, if the only gaps lie between pixels."""
        dense = Layout.channels_last(image.type)
        for whole in self._wholes(image, _channels_last(image)) if image in self._owners else ():
            spaced = dense.with_pitch(whole.shape[1])
            if spaced.matches(Layout(image.shape, image.dtype, whole.strides)):
                return spaced
        return dense

    def take_place(self, value: Value, layout: Layout) -> Tensor | None:
        """Where a kernel that writes this layout must write the value, if it can do so in place."""
        if value in self._owners and not layout.block:
            for whole in self._wholes(value, layout.order, _channels_last(value), range(value.rank)):
                if layout.matches(Layout(value.shape, value.dtype, whole.strides)):
                    self._tensors.setdefault(self._owner(value)[0], Tensor.fresh(whole))
                    return self.place_of(value)
        return None

    def is_begun(self, concat: Node) -> bool:
        return _joins_floats(concat) and self._owner(concat.output)[0] in self._tensors

    def place_of(self, value: Value) -> Tensor:
        whole, corner = self._owner(value)
        tensor = self._tensors[whole]
        offset = sum(index * stride for index, stride in zip(corner, tensor.layout.strides, strict=True))
        layout = Layout(value.shape, value.dtype, tensor.layout.strides)
        return Tensor(tensor.buffer, layout, offset * value.dtype.itemsize)

    def _owner(self, value: Value) -> tuple[Value, Shape]:
        return self._owners.get(value, (value, (0,) * value.rank))

    def _wholes(self, value: Value, *orders: Shape | range) -> Iterator[Layout]:
        """The layouts that the whole may still have."""
        whole, _ = self._owner(value)
        if whole in self._tensors:
            yield self._tensors[whole].layout
        else:
            returned = [range(whole.rank)] if self._graph.is_output(whole) else []
            yield from (Layout.plain(whole.type, order) for order in (*returned, *orders))


def _channels_last(value: Value) -> Shape:
    return (0, *range(2, value.rank), 1)[: value.rank]


def _joins_floats(node: Node) -> bool:
    return node.op == "concat" and all(part.dtype == FLOAT32 and part.type.size for part in node.operands)
