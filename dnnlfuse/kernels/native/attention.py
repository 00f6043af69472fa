"""Attention on our own kernel: see attention.c."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnlfuse.graph import Graph, Node, Shape, Value
from dnnlfuse.graph.operators.fused import GUARDS, whole_batches
from dnnlfuse.graph.queries import is_channel_factor, traits_of
from dnnlfuse.graph.strides import View
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.matrices import layout_for_reader
from dnnlfuse.kernels.narrow import stored_type
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.elementwise import readable
from dnnlfuse.kernels.native.programs import Program, operand_fields
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Scratch
from dnnlfuse.plan.steps import Quantization, Tensor
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import example, varies
from dnnlfuse.target import Target

_CACHE_LINE = 16  # Floats.
_MOST_WORDS = 256  # In one sum. More would leave each too few bits.


def attention(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, target = chain.head, plan.target
    (*batch, queries, width), (keys, depth) = node.output.shape, node.operands[1].shape[-2:]
    batches = whole_batches(node.operands[0].shape, node.attrs["batches"])[1:]
    # Only the keys and the values are taken as they are. The kernel has a row for each key.
    query, key, value, *masks = (
        _operand(target, _as_read(plan, operand, at), own, is_transposed=at not in (1, 2))
        for at, (operand, own) in enumerate(zip(node.operands, batches, strict=True))
    )
    scoring, weighting = (_program(plan, node.attrs[name], masks) for name in ("scoring", "weighting"))
    if not (scoring and weighting):
        return None
    result = (layout_for_reader(plan, chain) or Layout.plain(node.output.type)).holding(
        stored_type(plan, node.output)
    )
    floats = (kernel.tile.span + keys + 1) * (depth + width) // _CACHE_LINE * _CACHE_LINE + 2 * _CACHE_LINE
    in_words = _may_round(plan, node) and costs.attention_in_words_is_faster(queries, keys)
    fields = {
        "in_words": in_words,
        "matrices": math.prod(batch),
        "queries": queries,
        "keys": keys,
        "depth": depth,
        "width": width,
        "guard": GUARDS.index(node.attrs["guard"]),
        "scale": node.attrs["scale"],
        "scratch_floats": floats,
        "scratch": Scratch(target.threads * floats * FLOAT32.itemsize),
        "query": query,
        "key": key,
        "value": value,
        "target": {**_operand(target, Tensor.fresh(result), tuple(batch), is_transposed=True), "data": None},
        "scoring": scoring,
        "weighting": weighting,
    }
    names = tuple(step.op for name in ("scoring", "weighting") for step in node.attrs[name].nodes)
    return NativeProposal(kernel, fields, result, names, precision="int16" if example(in_words) else "f32")


def _may_round(plan: PlanBuilder, node: Node) -> bool:
    """To 16-bit words. That is lost in a result that is rounded to fixed 8-bit codes next."""
    graph, sizes = plan.graph, (node.operands[1].shape[-1], node.output.shape[-1])
    if not plan.target.kernels_use_vnni or node.attrs["weighting"].nodes:
        return False
    if varies(sizes) or sizes[0] % 2 or max(sizes) > _MOST_WORDS:
        return False
    reader = graph.sole_reader(node.output)
    while reader and (traits_of(reader).rearranges or is_channel_factor(reader)):
        reader = graph.sole_reader(reader.output)
    return bool(
        reader
        and reader.op == "quantize"
        and reader.output.dtype.itemsize == 1
        and Quantization.of(reader).fixed
    )


def _as_read(plan: PlanBuilder, operand: Value, position: int) -> Tensor:
    """A constant mask is stored as the kernel runs over it."""
    if position > 2 and operand.constant and operand.dtype == FLOAT32 and operand.rank > 1:
        rank = operand.rank
        return plan.read(operand, Layout.plain(operand.type, [*range(rank - 2), rank - 1, rank - 2]))
    return readable(plan, operand)


def _operand(target: Target, tensor: Tensor, batch: Shape, is_transposed: bool) -> Fields:
    layout = tensor.layout
    shape = (*batch, *(1, 1, *layout.shape)[-2:])
    *outer, row, column = View(layout.shape, layout.strides).broadcast_to(shape=shape).strides
    strides = (*outer, column, row) if is_transposed else (*outer, row, column)
    return operand_fields(target, tensor, layout.dtype, batch, strides)


def _program(plan: PlanBuilder, body: Graph, masks: Sequence[Fields]) -> Fields | None:
    """The body's inputs are the scores, and then the masks."""
    if not body.nodes:
        return Program([], []).fields([])
    if not (program := Program.of(body.nodes, plan.target)):
        return None
    scores = operand_fields(plan.target, None, FLOAT32, (), (0, 0))
    given = dict(zip((item.value for item in body.inputs), (scores, *masks), strict=False))
    return program.fields(given[value] for value in program.operands)
