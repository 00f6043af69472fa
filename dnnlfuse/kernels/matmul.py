"""Products of two computed tensors. Transposes on either side become strides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dnnlfuse.graph import Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.post_ops import PostOps
from dnnlfuse.kernels.proposal import Proposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.selectors import Chain


def matmul(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    operands, rank = chain.head.operands, chain.output.rank
    if any(link.op == "prelu" for link in chain.links):
        return
    plain = Layout.plain(chain.output.type)
    strided = [Read(value, _as_it_lies(space, value)) for value in operands]
    for (left, right), result in [
        (strided, _layout_for_reader(space, chain) or plain),
        (strided, plain),
        (list(map(Read.plain, operands)), plain),
    ]:
        post_ops = PostOps(chain, result)
        rows, columns, products = (
            _descriptor(layout, rank) for layout in (left.layout, right.layout, post_ops.result)
        )
        found = operations.matmul(rows, columns, products, post_ops.attributes())
        yield post_ops.proposal(found, {Arg.SRC: left, Arg.WEIGHTS: right})


def _descriptor(layout: Layout, rank: int) -> Descriptor:
    """Newer releases misread a batch axis of size 1 unless its stride is the outermost."""
    layout = layout.with_rank(rank)
    outermost = layout.with_rank(rank + 1).strides[0]
    batch = (
        outermost if size == 1 else stride
        for size, stride in zip(layout.shape[:-2], layout.strides, strict=False)
    )
    return replace(layout, strides=(*batch, *layout.strides[-2:])).descriptor


def _as_it_lies(space: Workspace, value: Value) -> Layout:
    """Its own layout if that holds matrices whose rows or columns are dense, and otherwise C order."""
    layout = space.layout_of(value)
    is_matrix = 1 in layout.strides[-2:] and 1 not in layout.shape[-2:]
    usable = is_matrix and layout.dtype == value.dtype and layout.suits_onednn and not layout.block
    return layout if usable else Layout.plain(value.type)


def _layout_for_reader(space: Workspace, chain: Chain) -> Layout | None:
    """Attention's heads are transposed and merged next. Written in that order, they need no copy."""
    reader, output = space.graph.sole_reader(chain.output), chain.output
    if not reader or reader.op != "transpose" or not all(link.op in ELTWISE for link in chain.links):
        return None
    order = [axis % output.rank for axis in reader.attrs.get("axes") or [0]]
    return (
        Layout.plain(output.type, order)
        if order[-1] == output.rank - 1 and 1 not in output.shape[-2:]
        else None
    )
