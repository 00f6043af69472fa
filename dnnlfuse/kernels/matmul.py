"""Products of two computed tensors. Transposes on either side become strides."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.post_ops import PostOps
from dnnlfuse.kernels.proposal import Proposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.selectors import Chain

# From this depth on, oneDNN 3.2 may divide the sums of a transposed left side among threads. It then mixes up
# the matrices of a batch.
_DEPTH_THAT_THREADS_SHARE = 2048


def matmul(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    if any(link.op == "prelu" for link in chain.links):
        return
    operands, plain = chain.head.operands, Layout.plain(chain.output.type)
    strided = [Read(value, as_it_lies(space, value)) for value in operands]
    if strided[0].layout.strides[-1] > 1 and operands[0].shape[-1] >= _DEPTH_THAT_THREADS_SHARE:
        strided[0] = Read.plain(operands[0])
    seen = functools.partial(_without_unit_axes, chain.output.shape)
    for (left, right), result in [
        (strided, layout_for_reader(space, chain) or plain),
        (strided, plain),
        (list(map(Read.plain, operands)), plain),
    ]:
        post_ops = PostOps(chain, result, seen)
        rows, columns, products = (
            seen(layout).descriptor for layout in (left.layout, right.layout, post_ops.result)
        )
        found = operations.matmul(rows, columns, products, post_ops.attributes())
        yield post_ops.proposal(found, {Arg.SRC: left, Arg.WEIGHTS: right})


def _without_unit_axes(result: Shape, layout: Layout) -> Layout:
    """oneDNN guesses the order of axes from their strides, and misreads batch axes of size 1."""
    layout = layout.with_rank(len(result))
    shape, strides = list(layout.shape[-2:]), list(layout.strides[-2:])
    for axis in reversed(range(len(result) - 2)):
        if result[axis] > 1:
            extent = max(map(operator.mul, shape, strides))
            shape.insert(0, layout.shape[axis])
            strides.insert(0, layout.strides[axis] if layout.shape[axis] > 1 else extent)
    return Layout(tuple(shape), layout.dtype, tuple(strides))


def as_it_lies(space: Workspace, value: Value) -> Layout:
    """Its own layout if that holds matrices whose rows or columns are dense, and otherwise C order."""
    layout = space.layout_of(value)
    is_matrix = 1 in layout.strides[-2:] and 1 not in layout.shape[-2:]
    usable = is_matrix and layout.dtype == value.dtype and layout.suits_onednn and not layout.block
    return layout if usable else Layout.plain(value.type)


def layout_for_reader(space: Workspace, chain: Chain) -> Layout | None:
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
