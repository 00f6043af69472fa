"""Batches of small matrix products, as attention has them, on our own kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.graph.queries import (
    products_in,
)
from dnnlfuse.kernels import jobs
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.matmul import as_it_lies, layout_for_reader
from dnnlfuse.kernels.proposal import NativeProposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.selectors import Chain

_RANK = 4
# With fewer rows, or half as many columns, packing the operands costs as much as multiplying them.
_FEWEST_ROWS = 24


def matmul(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node, threads = chain.head, space.target.threads
    is_worthwhile = products_in(node) >= jobs.FEWEST_PRODUCTS and node.output.rank in (3, _RANK)
    if not space.target.is_avx2 or not is_worthwhile or min(value.rank for value in node.operands) < 2:
        return
    *batch, rows, columns = Layout.plain(node.output.type).with_rank(_RANK).shape
    if min(rows, 2 * columns) < _FEWEST_ROWS or not (carried := _scale_and_addend(chain)):
        return
    scale, addend = carried
    left, right = (Read(value, as_it_lies(space, value)) for value in node.operands)
    added = Read.plain(addend) if addend else None
    result = layout_for_reader(space, chain) or Layout.plain(chain.output.type)
    blocks = max(math.ceil(rows / jobs.MOST_ROWS), min(threads // math.prod(batch), rows))
    block_rows = math.ceil(rows / blocks)
    layouts = result, left.layout, right.layout, added.layout if added else result
    yield NativeProposal(
        "matmul",
        (*batch, rows, left.value.shape[-1], columns, blocks, block_rows, *sum(map(_strides, layouts), ())),
        (left, right, Read.numbers(scale), added),
        result,
        scratch=threads * block_rows * jobs.FLOAT_ROW_BYTES,
        post_ops=tuple(link.op for link in chain.links),
    )


def _scale_and_addend(chain: Chain) -> tuple[float, Value | None] | None:
    """None if the links do anything else."""
    scale, addend = 1.0, None
    for value, link in chain.flow():
        match ELTWISE[link.op].stages(link.attrs) if link.op in ELTWISE else link.op:
            case [Stage("linear", gain, 0)] if not addend:
                scale *= gain
            case "add" if not addend and link.other_operand(value).shape[-1:] == value.shape[-1:]:
                addend = link.other_operand(value)
            case _:
                return None
    return scale, addend


def _strides(layout: Layout) -> Shape:
    """0 along an axis that is broadcast."""
    whole = layout.with_rank(_RANK)
    return tuple(stride if size > 1 else 0 for size, stride in zip(whole.shape, whole.strides, strict=True))
