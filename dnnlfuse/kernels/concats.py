"""Concatenations whose parts are copied to their places, unless their kernels have written them there."""

from __future__ import annotations

from dnnlfuse.graph import Node
from dnnlfuse.graph.strides import View
from dnnlfuse.kernels.codes import shared_quantization
from dnnlfuse.kernels.native import costs
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Step, Tensor
from dnnlfuse.sizes import example

# Parts that are thinner than this along the innermost axis would be copied element by element.
_THIN = 4


def add_concat(plan: PlanBuilder, node: Node) -> bool:
    """False where that is left to oneDNN or to NumPy."""
    output, parts = node.output, [part for part in node.operands if part.type.size]
    if plan.concats.is_begun(node):
        whole = plan.concats.place_of(output)
    elif parts and all(part.dtype == output.dtype for part in parts) and costs.copies_are_faster(plan, parts):
        whole = _new_whole(plan, node)
    else:
        return False
    axis, layout, before = node.attrs["axis"], whole.layout, len(plan.steps)
    views = View(layout.shape, layout.strides).split(
        axis=axis, sizes=tuple(part.shape[axis] for part in parts)
    )
    for part, view in zip(parts, views, strict=True):
        offset = whole.offset + view.offset * layout.dtype.itemsize
        place = Tensor(whole.buffer, Layout(view.shape, layout.dtype, view.strides), offset)
        if not plan.tensor(part).is_at(place):
            plan.copy_into(part, place, node.origins)
    if len(plan.steps) == before:
        plan.steps.append(Step("concat", "view", "view", "f32", node.origins, detail="written in place"))
    plan.place(output, whole)
    return True


def _new_whole(plan: PlanBuilder, node: Node) -> Tensor:
    """In the order of its largest part. Parts that are codes of one meaning stay codes."""
    output, parts = node.output, [part for part in node.operands if part.type.size]
    largest = max(parts, key=lambda part: (part.constant is None, example(part.type.size)))
    axis, order = node.attrs["axis"] % output.rank, plan.layout_of(largest).order
    if example(largest.shape[axis]) < _THIN and order[-1] == axis:
        order = (axis, *order[:-1])
    layout = Layout.plain(output.type, None if plan.graph.is_output(output) else order)
    if quantization := shared_quantization(plan, parts):
        return Tensor.fresh(layout.holding(plan.layout_of(largest).dtype), quantization)
    place = plan.concats.layout_within(output, layout)
    return (place and plan.concats.take_place(output, place)) or Tensor.fresh(layout)
