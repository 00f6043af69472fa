"""Runs of element-wise nodes, and copies, in one pass over operands that stay where they lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dnnlfuse.graph import Node, Shape, Value
from dnnlfuse.graph.strides import View
from dnnlfuse.kernels.codes import layout_of_codes
from dnnlfuse.kernels.narrow import stored_type
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.programs import Program, operand_fields
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal
from dnnlfuse.plan.steps import Tensor, precision_of
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import alike, example
from dnnlfuse.target import Target

# A transposition reads and writes whole cache lines if its tiles are about square.
_TRANSPOSED_TILE, _FEWEST_TRANSPOSED = 32, 8
_SMALL_TILE, _TINY_TILE = 256, 48


def elementwise(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    return one_pass(plan, chain.nodes)


def one_pass(plan: PlanBuilder, nodes: Sequence[Node], views: Sequence[Node] = ()) -> NativeProposal | None:
    """The nodes come in an order in which they can run, and only the last one's result is stored.

    `views` are a reshape and perhaps a transpose, which give one operand. The pass reads what they read.
    """
    output = nodes[-1].output
    program = Program.of(nodes, plan.target, rounds_exactly=plan.graph.is_output(output))
    if not program or any(value.rank > output.rank for value in program.operands):
        return None
    operands = [
        views[0].operands[0] if views and value is views[-1].output else value for value in program.operands
    ]
    if not costs.pass_is_faster(plan, operands):
        return None
    others = [value for value in program.operands if value in operands]
    result = _result_layout(plan, output, others).holding(stored_type(plan, output))
    tensors = [readable(plan, value) for value in operands]
    written, *layouts = (
        _before(views, layout) if views and value in (output, *others) else layout
        for value, layout in zip(
            (output, *operands), (result, *(each.layout for each in tensors)), strict=True
        )
    )
    if not written or not all(layouts):
        return None
    tensors = [
        replace(tensor, layout=layout) for tensor, layout in zip(tensors, filter(None, layouts), strict=True)
    ]
    if not (fields := _pass_fields(plan.target, written, program, tensors)):
        return None
    has_codes = tensors[0].quantization or nodes[0].op == "quantize"
    precision = "int8" if has_codes else "f32" if output.dtype.kind in "fu" else precision_of(output.dtype)
    return NativeProposal(
        plan.target.microkernels["elementwise"],
        fields,
        result,
        tuple(node.op for node in nodes[1:]),
        "",
        precision,
    )


def _before(views: Sequence[Node], layout: Layout) -> Layout | None:
    """The same memory in the shape that the views start from, if no copy is needed for that."""
    shape = views[-1].output.shape
    whole = Layout(shape, layout.dtype, View(layout.shape, layout.strides).broadcast_to(shape=shape).strides)
    for view in views[1:]:
        axes = [axis % len(shape) for axis in view.attrs.get("axes") or range(len(shape))[::-1]]
        whole = whole.transposed([axes.index(axis) for axis in range(len(shape))])
    return whole.reshaped(views[0].operands[0].shape)


def copy_fields(target: Target, source: Tensor, result: Layout) -> Fields | None:
    """Codes are dequantized if the result is of floats."""
    codes = source.quantization
    if source.layout.dtype == result.dtype:
        source = replace(source, quantization=None)
    elif codes and not codes.fixed:
        return None
    return _pass_fields(target, result, Program([Value()], []), [source])


def readable(plan: PlanBuilder, value: Value) -> Tensor:
    """As it lies, unless it is in blocks, or is codes whose scale the call measures."""
    tensor = plan.tensor(value)
    is_measured = tensor.quantization and not tensor.quantization.fixed
    return plan.read_strided(value) if is_measured or tensor.layout.block else tensor


def _result_layout(plan: PlanBuilder, output: Value, operands: Sequence[Value]) -> Layout:
    """As its first reader or else its first whole operand has it."""
    if plan.graph.is_output(output):
        return Layout.plain(output.type)
    if output.dtype == np.uint8 and (wanted := layout_of_codes(plan.graph, output)):
        return wanted
    own = Layout.plain(output.type)
    for layout in map(plan.layout_of, sorted(operands, key=lambda value: bool(value.constant))):
        shape, strides = example((layout.shape, layout.strides))
        if shape == example(output.shape) and all(
            step or size == 1 for size, step in zip(shape, strides, strict=True)
        ):
            own = Layout.plain(output.type, layout.order)
            break
    place = plan.concats.layout_within(output, own)
    return place if place and costs.is_worth_writing_in_place(place, own) else own


def _pass_fields(
    target: Target, result: Layout, program: Program, tensors: Sequence[Tensor]
) -> Fields | None:
    """`ElementwiseArguments`. None if it has too few axes."""
    limits = target.microkernels["elementwise"].tile
    (*batch, rows, columns), (written, *strides) = _merged_axes(result, [each.layout for each in tensors])
    if len(batch) > limits.rows:
        return None
    is_transposed = any(abs(row) == 1 < abs(column) for *_, row, column in example(strides))
    operands = (
        operand_fields(target, tensor, tensor.layout.dtype, tuple(batch), steps)
        for tensor, steps in zip(tensors, strides, strict=True)
    )
    return {
        "matrices": math.prod(batch),
        "rows": rows,
        "columns": columns,
        "widest_tile": _TRANSPOSED_TILE
        if is_transposed and example(rows) >= _FEWEST_TRANSPOSED
        else limits.span,
        "target": operand_fields(target, None, result.dtype, tuple(batch), written),
        "program": program.fields(operands),
    }


class _Axis(NamedTuple):
    size: int
    strides: Shape
    """Of the result, then of each operand."""


def _merged_axes(result: Layout, operands: Sequence[Layout]) -> tuple[Shape, list[Shape]]:
    """As few as can be, but two, with the strides of the result and of each operand."""
    spread = [View(each.shape, each.strides).broadcast_to(shape=result.shape).strides for each in operands]
    axes: list[_Axis] = []
    for at in result.order:
        axis = _Axis(result.shape[at], tuple(strides[at] for strides in (result.strides, *spread)))
        if axis.size == 1:
            continue
        if axes and alike(axes[-1].strides, tuple(stride * axis.size for stride in axis.strides)):
            axis = axis._replace(size=axes.pop().size * axis.size)
        axes.append(axis)
    axes[:0] = [_Axis(1, (1 - len(axes),) * (1 + len(operands)))] * (2 - len(axes))
    # A tile has the last two axes. Among them is the one along which the source is dense, or else a long one.
    is_small = example(axes[-2].size * axes[-1].size) < _SMALL_TILE
    axes[:-1] = sorted(
        axes[:-1], key=lambda axis: (example(axis.strides[1]) == 1, is_small * example(axis.size))
    )
    # Starting a tiny tile takes longer than copying a large one element by element.
    if len(axes) > 2 and example(axes[-2].size * axes[-1].size) < _TINY_TILE:
        axes.sort(key=lambda axis: example(axis.size))
        axes[-2:] = sorted(axes[-2:], key=lambda axis: -example(axis.strides[0]))
    sizes, strides = zip(*axes, strict=True)
    return sizes, list(zip(*strides, strict=True))
