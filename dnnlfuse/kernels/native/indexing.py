"""Gathering, scattering and counting on our own kernels: see indexing.c."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dnnlfuse.graph import Node, Shape, Value
from dnnlfuse.graph.graph import describe
from dnnlfuse.graph.operators.creation import counts_in_whole_numbers
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.plan.steps import precision_of
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import varies

_MODES = ("raise", "clip", "wrap")
_COMBINATIONS = (None, "add", "mul", "max", "min")
NO_INDICES: Fields = {"data": None, "count": 0, "limit": 0, "mode": 0, "reader": None}


def indices_fields(node: Node, indices: Value, limit: int) -> Fields:
    """`Indices` in indices.h."""
    name = describe(node.origins).encode(errors="backslashreplace") + b"\0"
    return {
        "data": Read.plain(indices),
        "count": indices.type.size,
        "limit": limit,
        "mode": _MODES.index(node.attrs.get("mode", "raise")),
        "reader": Read.numbers(np.frombuffer(name, np.uint8), np.uint8),
    }


def takes_indices(node: Node) -> bool:
    return node.operands[1].dtype == np.int64 and node.attrs.get("mode", "raise") in _MODES


def gather(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, (x, indices) = chain.head, chain.head.operands
    if not takes_indices(node):
        return None
    axis = node.attrs["axis"] % x.rank
    order = plan.layout_of(x).order if indices.rank == 1 else tuple(range(x.rank))
    outer, inner = order[: order.index(axis)], order[order.index(axis) + 1 :]
    fields = {
        "outer": math.prod(x.shape[other] for other in outer),
        "line_bytes": math.prod(x.shape[other] for other in inner) * x.dtype.itemsize,
        "indices": indices_fields(node, indices, x.shape[axis]),
        "x": Read(x, Layout.plain(x.type, order)),
    }
    result = Layout.plain(node.output.type, order if indices.rank == 1 else None)
    return NativeProposal(kernel, fields, result, precision=precision_of(x.dtype))


class _Grid(NamedTuple):
    """`LocatedArguments`, in lines."""

    sizes: Shape
    strides: Shape
    limits: Shape
    steps: Shape
    indices: Value
    line: int
    """Its elements."""


def located(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    """Gathering or scattering by elements or by coordinates."""
    node, x, updates, combine = (
        chain.head,
        chain.head.operands[0],
        chain.head.optional(2),
        chain.head.attrs.get("combine"),
    )
    if not takes_indices(node) or combine not in _COMBINATIONS or (combine and x.dtype != FLOAT32):
        return None
    grid = _of_elements(node) if node.op.endswith("elements") else _of_slices(node)
    if max(len(grid.sizes), len(grid.limits)) > kernel.tile.rows or (updates and updates.dtype != x.dtype):
        return None
    spare = kernel.tile.rows - len(grid.sizes)
    fields = {
        "sizes": (1,) * spare + grid.sizes,
        "strides": (0,) * spare + grid.strides,
        "count": len(grid.limits),
        "limits": grid.limits,
        "steps": grid.steps,
        "lines": math.prod(grid.sizes),
        "line_bytes": grid.line * x.dtype.itemsize,
        "all_bytes": x.type.nbytes,
        "combination": _COMBINATIONS.index(combine),
        "indices": indices_fields(node, grid.indices, 0),
        "x": Read.plain(x),
        "updates": updates and Read.plain(updates),
    }
    result, precision = Layout.plain(node.output.type), precision_of(x.dtype)
    return NativeProposal(kernel, fields, result, precision=precision, may_overwrite=x if updates else None)


def _of_elements(node: Node) -> _Grid:
    x, indices = node.operands[:2]
    axis, strides = node.attrs["axis"] % x.rank, Layout.plain(x.type).strides
    own = (*strides[:axis], 0, *strides[axis + 1 :])
    return _Grid(indices.shape, own, (x.shape[axis],), (strides[axis],), indices, 1)


def _of_slices(node: Node) -> _Grid:
    (x, indices), shared = node.operands[:2], node.attrs.get("batch_axes", 0)
    stop = shared + int(indices.shape[-1])
    strides = Layout.plain(x.type.with_shape(x.shape[:stop])).strides
    sizes = (*indices.shape[:shared], math.prod(indices.shape[shared:-1]))
    grid = _Grid(
        sizes,
        (*strides[:shared], 0),
        x.shape[shared:stop],
        strides[shared:],
        indices,
        math.prod(x.shape[stop:]),
    )
    return _in_longer_lines(grid) if indices.constant and not (shared or varies(x.shape)) else grid


def _in_longer_lines(grid: _Grid) -> _Grid:
    """An assignment to a slice lists every element. Those that follow each other become one line."""
    coordinates = grid.indices.array().reshape(-1, len(grid.limits))
    if not ((coordinates >= 0) & (coordinates < grid.limits)).all():
        return grid
    positions = coordinates @ grid.steps
    starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
    length = int(np.gcd.reduce([*starts, *positions[starts], len(positions)]))
    merged = Read.numbers(positions[::length] // length, np.int64).value
    return _Grid(merged.shape, (0,), (math.prod(grid.limits),), (1,), merged, grid.line * length)


def counting(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    """A range, or a list of the call's sizes."""
    node = chain.head
    start, step, listed = (
        node.attrs.get("start", 0),
        node.attrs.get("step", 1),
        node.attrs.get("elements", ()),
    )
    if node.output.dtype != np.int64 or not counts_in_whole_numbers(node) or len(listed) > kernel.tile.span:
        return None
    fields = {"count": node.output.type.size, "start": start, "step": step, "listed": listed}
    return NativeProposal(kernel, fields, Layout.plain(node.output.type), precision="int64")
