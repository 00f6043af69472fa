"""The layouts in which either engine reduces: those in which the reduced axes are neighbours in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dnnlfuse.graph import Node, Shape
from dnnlfuse.graph.operators.reductions import reduced_axes
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Read

Extents = tuple[int, int, int]
"""How many elements lie outside, along and inside the reduced axes."""


def arrangements(plan: PlanBuilder, node: Node) -> Iterator[tuple[Read, Layout, Extents]]:
    """The source and the result, starting with the order in which the tensor already lies."""
    x = node.operands[0]
    axes = reduced_axes(node.attrs.get("axes"), x.rank)
    if all(x.shape[axis] == 1 for axis in axes):
        return
    kept = [axis for axis in range(x.rank) if axis not in axes]
    orders = [layout.order for layout in plan.standard_layouts(x) if not layout.block]
    for order in [*orders, (*kept, *axes)]:
        if extents := _around(x.shape, order, axes):
            result = Layout.plain(
                x.type.with_shape([x.shape[axis] for axis in kept]),
                [kept.index(a) for a in order if a in kept],
            )
            if shaped := result.reshaped(node.output.shape):
                yield Read(x, Layout.plain(x.type, order)), shaped, extents


def _around(shape: Shape, order: Shape, axes: Shape) -> Extents | None:
    order = tuple(axis for axis in order if shape[axis] > 1)
    positions = [position for position, axis in enumerate(order) if axis in axes]
    start, stop = positions[0], positions[-1] + 1
    outer, along, inner = (
        math.prod(shape[a] for a in part) for part in (order[:start], order[start:stop], order[stop:])
    )
    return (outer, along, inner) if stop - start == len(positions) else None
