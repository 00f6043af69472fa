"""Normalisations and softmax."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Proposal, Read
from dnnlfuse.selectors import Chain


def batch_norm(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node = chain.head
    x, gamma, (beta, mean, variance) = node.operands[0], node.optional(1), node.operands[-3:]
    axis = node.attrs["axis"] % x.rank
    statistics: dict[int, Read] = {
        Arg.SCALE: Read.plain(gamma) if gamma else Read.numbers(np.ones(beta.shape)),
        Arg.SHIFT: Read.plain(beta),
        Arg.MEAN: Read.plain(mean),
        Arg.VARIANCE: Read.plain(variance),
    }
    # oneDNN normalises axis 1, so any other is brought there by merging its neighbours.
    merged = [math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]), 1]
    views = [(layout, layout) for layout in plan.standard_layouts(x) if axis == 1]
    for layout, seen in [*views, (Layout.plain(x.type), Layout.plain(x.type.with_shape(merged)))]:
        found = operations.batch_normalization(
            seen.descriptor, node.attrs["epsilon"], with_relu=bool(chain.links)
        )
        names = tuple(link.op for link in chain.links)
        yield Proposal(found, {Arg.SRC: Read(x, layout), **statistics}, layout, names)


def layer_norm(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node, x = chain.head, chain.head.operands[0]
    gamma, beta = node.optional(1), node.optional(2)
    rows = Layout.plain(x.type.with_shape([x.type.size // x.shape[-1], x.shape[-1]]))
    current = plan.layout_of(x)  # The order of the rows does not matter.
    has_dense_rows = current.is_dense and not current.block and current.order[-1] == x.rank - 1
    layout = current.holding(x.dtype) if has_dense_rows else Layout.plain(x.type)
    affine = {arg: Read.plain(value) for arg, value in ((Arg.SCALE, gamma), (Arg.SHIFT, beta)) if value}
    found = operations.layer_normalization(rows.descriptor, node.attrs["epsilon"], bool(gamma), bool(beta))
    yield Proposal(found, dict([(Arg.SRC, Read(x, layout)), *affine.items()]), layout)


def lrn(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node, x = chain.head, chain.head.operands[0]
    if node.attrs["size"] % 2:  # oneDNN centres an even window differently.
        layout = Layout.channels_last(x.type)
        yield Proposal(operations.lrn(layout.descriptor, **node.attrs), {Arg.SRC: Read(x, layout)}, layout)


def softmax(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    x = chain.head.operands[0]
    axis = chain.head.attrs["axis"] % x.rank
    algorithm = "softmax_log" if chain.head.op == "log_softmax" else "softmax_accurate"
    own = plan.standard_layouts(x)[0]
    yield Proposal(operations.softmax(algorithm, own.descriptor, axis), {Arg.SRC: Read(x, own)}, own)
    # With its axis innermost, any softmax is one over the rows of a matrix.
    innermost = Layout.plain(x.type, sorted(range(x.rank), key=lambda index: index == axis))
    rows = Layout.plain(x.type.with_shape([x.type.size // x.shape[axis], x.shape[axis]]))
    yield Proposal(
        operations.softmax(algorithm, rows.descriptor, 1), {Arg.SRC: Read(x, innermost)}, innermost
    )
