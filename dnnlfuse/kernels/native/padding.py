"""Padding on our own kernel: see pad.c."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.plan.steps import precision_of
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import alike, example

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    """The tensor keeps the order of its axes. Those after the last padded one move as one element."""
    node, x, pads = chain.head, chain.head.operands[0], chain.head.attrs["pads"]
    mode, order = node.attrs.get("mode", "constant"), plan.layout_of(x).order
    if mode not in _MODES or any(width < 0 for widths in pads for width in widths):
        return None
    axes, element_bytes = list(order), x.dtype.itemsize
    while len(axes) > 1 and alike(tuple(pads[axes[-1]]), (0, 0)):
        element_bytes *= x.shape[axes.pop()]
    if not axes or (spare := kernel.tile.rows - len(axes)) < 0:
        return None
    source = _with_dense_lines(plan.layout_of(x), Layout.plain(x.type, order), order[len(axes) - 1 :])
    with np.errstate(all="ignore"):
        filler = np.full(8 // x.dtype.itemsize, np.asarray(node.attrs.get("value", 0)).astype(x.dtype))
    fields = {
        "sizes": [1] * spare + [x.shape[axis] for axis in axes],
        "before": [0] * spare + [pads[axis][0] for axis in axes],
        "padded": [1] * spare + [node.output.shape[axis] for axis in axes],
        "strides": [0] * spare + [source.strides[axis] * x.dtype.itemsize for axis in axes],
        "mode": _MODES.index(mode),
        "element_bytes": element_bytes,
        "filler": filler.view(np.int64)[0],
        "x": Read(x, source),
    }
    return NativeProposal(
        kernel, fields, Layout.plain(node.output.type, order), precision=precision_of(x.dtype)
    )


def _with_dense_lines(held: Layout, dense: Layout, line_axes: Sequence[int]) -> Layout:
    """A slice is read where it lies, if it only skips or shortens lines."""
    if held.block or held.dtype != dense.dtype or any(example(stride) < 0 for stride in held.strides):
        return dense
    inner = (axis for axis in line_axes if not alike(held.shape[axis], 1))
    return held if all(alike(held.strides[axis], dense.strides[axis]) for axis in inner) else dense
