"""Finding elements. How many there are depends on the data, so results come padded, with a count."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.registry import expect_rank, operator
from dnnlfuse.graph.values import Array, TensorType

COUNT = TensorType((), np.dtype(np.int64))


def padded(found: Array, length: int) -> Array:
    result = np.zeros((length, *found.shape[1:]), found.dtype)
    result[: len(found)] = found
    return result


@operator(lambda x: [COUNT.with_shape([x.size]), COUNT])
def true_positions(x: Array) -> list[Array]:
    """The flat indices of the elements that are not zero."""
    found = np.flatnonzero(x)
    return [padded(found, x.size), np.array(len(found))]


def _unravelled_type(positions: TensorType, shape: TensorType) -> TensorType:
    expect_rank(1, positions, shape)
    return COUNT.with_shape([shape.size, positions.size])


@operator(_unravelled_type)
def unravel(positions: Array, shape: Array) -> Array:
    """Flat indices as coordinates, with a row for each axis."""
    if not shape.size or not positions.size:
        return np.zeros((shape.size, positions.size), np.int64)
    return np.array(np.unravel_index(positions, shape.tolist()))


def _distinct_type(x: TensorType, *, axis: int, ascending: bool) -> list[TensorType]:
    return [*[COUNT.with_shape([x.shape[positive_axis(axis, x.rank)]])] * 3, COUNT]


@operator(_distinct_type)
def distinct_slices(x: Array, *, axis: int, ascending: bool) -> list[Array]:
    """Where each distinct slice first is, which of them every slice is, and how often each comes.

    Unless `ascending`, they are in the order in which they first come.
    """
    x = np.moveaxis(x, axis, 0)
    rows = x.reshape(len(x), math.prod(x.shape[1:]))
    _, firsts, inverse, counts = np.unique(rows[:, 0] if rows.shape[1] == 1 else rows, True, True, True, 0)
    if not ascending:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    return [padded(firsts, len(x)), inverse.ravel(), padded(counts, len(x)), np.array(len(firsts))]
