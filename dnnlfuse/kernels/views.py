"""Nodes that need no kernel, since their results already lie in memory."""

from __future__ import annotations

from dataclasses import replace

from dnnlfuse.graph import Node
from dnnlfuse.graph.registry import primitive
from dnnlfuse.graph.strides import View
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Quantization, Step, Tensor, precision_of


def is_view(node: Node) -> bool:
    return node.op in ("identity", "reshape") or primitive(node.op).views is not None


def add_view(plan: PlanBuilder, node: Node) -> None:
    x = node.operands[0]
    if node.op == "identity":
        views = [plan.tensor(x)]
    elif node.op == "reshape":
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
    plain = Layout.plain(plan.layout_of(x).type)
    return replace(plan.read(x, plain), layout=Layout.plain(plain.type.with_shape(node.output.shape)))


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


def add_in_place_concat(plan: PlanBuilder, node: Node) -> bool:
    """Finish a concatenation that some kernel has begun to write in place, by copying the other parts."""
    if node.op != "concat" or not plan.concats.is_begun(node):
        return False
    whole = plan.concats.place_of(node.output)
    offset, before = whole.offset, len(plan.steps)
    for part in node.operands:
        place = Tensor(whole.buffer, Layout.channels_last(part.type).with_pitch(whole.layout.pitch), offset)
        if not plan.tensor(part).is_at(place):
            plan.copy_into(part, place, node.origins)
        offset += part.shape[1] * part.dtype.itemsize
    if len(plan.steps) == before:
        plan.steps.append(Step("concat", "view", "view", "f32", node.origins, detail="written in place"))
    plan.place(node.output, whole)
    return True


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
