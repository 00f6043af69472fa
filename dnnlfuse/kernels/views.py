"""Nodes that need no kernel, since their results already lie in memory."""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import replace

from dnnlfuse.graph import Node, Shape, Value
from dnnlfuse.graph.registry import primitive
from dnnlfuse.graph.strides import View
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Quantization, Step, Tensor, precision_of
from dnnlfuse.sizes import example


def is_view(node: Node) -> bool:
    return node.op in ("identity", "reshape") or primitive(node.op).views is not None


def add_view(plan: PlanBuilder, node: Node) -> None:
    x = node.operands[0]
    if node.op == "identity":
        views = [plan.tensor(x)]
    elif node.op == "reshape":
        if not plan.layout_of(x).reshaped(node.output.shape) and _copy_into_concat(plan, node):
            return
        views = [_reshaped(plan, node)]
    else:
        views = _strided_views(plan.read_strided(x, as_stored=True), node)
    for value, view in zip(node.outputs, views, strict=False):
        plan.place(value, view)
    plan.steps.append(Step(node.op, "view", "view", precision_of(views[0].layout.dtype), node.origins))


def _reshaped(plan: PlanBuilder, node: Node) -> Tensor:
    x = node.operands[0]
    if layout := plan.layout_of(x).reshaped(node.output.shape):
        return replace(plan.tensor(x), layout=layout)
    stored = plan.layout_of(x)
    source = Layout.plain(
        stored.type, None if plan.graph.is_output(node.output) else _order_for(stored, node.output.shape)
    )
    if not (result := source.reshaped(node.output.shape)):
        source = Layout.plain(stored.type)
        result = Layout.plain(stored.type.with_shape(node.output.shape))
    return replace(plan.read(x, source), layout=result)


def _copy_into_concat(plan: PlanBuilder, node: Node) -> bool:
    """A reshape that has to copy may as well copy to its place in a concatenation."""
    x, (part, views) = node.operands[0], _after_transposes(plan, node.output)
    stored = plan.layout_of(x)
    own = Layout.plain(x.type, _order_for(stored, node.output.shape)).reshaped(node.output.shape)
    if not own or stored.dtype != x.dtype or stored.block:
        return False
    place = plan.concats.layout_within(part, own.transposed(views))
    undone = place and place.transposed([views.index(axis) for axis in range(len(views))])
    if not (
        place
        and undone
        and (target := undone.reshaped(x.shape))
        and (taken := plan.concats.take_place(part, place))
    ):
        return False
    plan.copy_into(x, replace(taken, layout=target), node.origins)
    plan.steps[-1] = replace(plan.steps[-1], op="reshape", detail="into its concatenation")
    plan.place(node.output, replace(taken, layout=undone))
    return True


def _after_transposes(plan: PlanBuilder, value: Value) -> tuple[Value, list[int]]:
    """What it becomes, and the order that its axes then have."""
    axes = list(range(value.rank))
    while (reader := plan.graph.sole_reader(value)) and reader.op == "transpose":
        value, axes = (
            reader.output,
            [axes[axis] for axis in reader.attrs.get("axes") or range(value.rank)[::-1]],
        )
    return value, axes


def _order_for(layout: Layout, shape: Shape) -> list[int]:
    """Axes that a reshape merges lie in C order. Otherwise the order is kept, so channels stay last."""
    ends, sizes = set(itertools.accumulate(example(shape), operator.mul)), example(layout.shape)
    runs: list[list[int]] = [[]]
    for axis, total in enumerate(itertools.accumulate(sizes, operator.mul)):
        runs[-1].append(axis)
        runs += [[]] if total in ends else []
    strides = example((Layout.channels_last(layout.type) if layout.block else layout).strides)
    runs.sort(
        key=lambda run: -min((abs(strides[a]) for a in run if sizes[a] > 1 and strides[a]), default=math.inf)
    )
    return [axis for run in runs for axis in run]


def _strided_views(tensor: Tensor, node: Node) -> list[Tensor]:
    layout, views = tensor.layout, primitive(node.op).views
    assert views
    found = views(View(layout.shape, layout.strides), **node.attrs)
    return [
        replace(
            tensor,
            layout=Layout(view.shape, layout.dtype, view.strides),
            offset=tensor.offset + view.offset * layout.dtype.itemsize,
        )
        for view in (found if isinstance(found, list) else [found])
    ]


def existing_codes(plan: PlanBuilder, node: Node) -> Tensor | None:
    """The result of a quantize or dequantize node, if the codes that it stands for already exist.

    Dequantized codes stay where they are, marked with their scale, until some reader needs floats.
    """
    x, quantization = node.operands[0], Quantization.of(node)
    if node.op == "dequantize":
        plan.keep(quantization.scale, quantization.zero_point)
        return replace(plan.tensor(x), quantization=quantization)
    same_codes = quantization.fixed and quantization.fixed == plan.fixed_quantization(x)
    if same_codes and plan.layout_of(x).dtype == node.output.dtype:
        return replace(plan.tensor(x), quantization=None)
    return None
