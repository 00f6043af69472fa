"""Normalisations on our own kernels: see norm.c and group_norm.c."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dnnlfuse.graph import Node, Value
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.narrow import stored_type
from dnnlfuse.kernels.native.indexing import NO_INDICES, indices_fields
from dnnlfuse.kernels.native.lines import with_lines_along
from dnnlfuse.kernels.native.programs import storage_fields
from dnnlfuse.kernels.native.slots import Slots, with_sums
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import BFLOAT16, Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.plan.steps import Tensor
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import divided_up

_VALUES_A_PART = 8192


class Term(NamedTuple):
    """One of the tensors whose sum is normalised. It broadcasts along the first axes only."""

    value: Value
    lookup: Node | None = None
    """The `gather` that gives it, if the kernel is to do that too."""


def norm(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal:
    return norm_of_sum(plan, chain.head, [Term(chain.head.operands[0])])


def norm_of_sum(
    plan: PlanBuilder, node: Node, terms: Sequence[Term], keeps_sum: bool = False
) -> NativeProposal:
    x, kernel = node.operands[0], plan.target.microkernels["norm"]
    is_alone = terms[0].value is x and not terms[0].lookup
    layout = with_lines_along(plan, x, -1) if is_alone else Layout.plain(x.type)
    result, total = (
        layout.holding(stored_type(plan, node.output)),
        {x: Tensor.fresh(layout)} if keeps_sum else {},
    )
    gamma, beta = (value and Read.plain(value) for value in (node.optional(1), node.optional(2)))
    fields = {
        "lines": math.prod(x.shape[:-1]),
        "length": x.shape[-1],
        "centres": node.op == "layer_norm",
        "count": len(terms),
        "terms": [
            _term_fields(plan, term, layout if is_alone else Layout.plain(term.value.type)) for term in terms
        ],
        "target": storage_fields(result.dtype),
        "sum": total.get(x),
        "scratch": Scratch(plan.target.threads * (x.shape[-1] + kernel.tile.channels) * FLOAT32.itemsize),
        "gamma": gamma,
        "beta": beta,
        "epsilon": node.attrs["epsilon"],
    }
    detail = f"of a sum of {len(terms)}" if len(terms) > 1 else ""
    return NativeProposal(kernel, fields, result, detail=detail, further_results=total)


def _term_fields(plan: PlanBuilder, term: Term, layout: Layout) -> Fields:
    if term.lookup:
        table, indices = term.lookup.operands
        source, picks = Read.plain(table), indices_fields(term.lookup, indices, table.shape[0])
    else:
        is_narrow = plan.layout_of(term.value).dtype == BFLOAT16
        source, picks = Read(term.value, layout.holding(BFLOAT16) if is_narrow else layout), NO_INDICES
    period = math.prod(term.value.shape[:-1])
    return {
        "data": source,
        "period": period,
        "indices": picks,
        "storage": storage_fields(source.layout.dtype),
    }


def grouped_norm(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, (x, gamma, beta) = chain.head, chain.head.operands
    if not (slots := Slots.in_float(epilogue := with_sums(chain), node, plan.target)):
        return None
    layout, (batch, channels, *sides) = Layout.channels_last(x.type), x.shape
    pixels, part_pixels = math.prod(sides), max(_VALUES_A_PART // int(channels), 32)
    fields = {
        "batch": batch,
        "pixels": pixels,
        "channels": channels,
        "groups": node.attrs["groups"],
        "part_pixels": part_pixels,
        "scratch": Scratch(2 * batch * (divided_up(pixels, part_pixels) + 1) * channels * FLOAT32.itemsize),
        "x": Read(x, layout),
        "gamma": Read.plain(gamma),
        "epsilon": node.attrs["epsilon"],
        "epilogue": slots.fields(plan.target, beta.array(), layout, kernel.tile.channels),
    }
    return NativeProposal(kernel, fields, layout, epilogue.names)
