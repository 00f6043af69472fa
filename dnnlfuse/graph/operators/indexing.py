"""Operators that pick elements by index."""

from __future__ import annotations

from typing import Literal

import numpy as np

from dnnlfuse.graph.operators.registry import operator, positive_axis
from dnnlfuse.graph.values import Array, TensorType

OutOfRange = Literal["raise", "clip", "wrap"]


def _gather_type(x: TensorType, indices: TensorType, *, axis: int, mode: OutOfRange = "raise") -> TensorType:
    axis = positive_axis(axis, x.rank)
    return x.with_shape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


@operator(_gather_type)
def gather(x: Array, indices: Array, *, axis: int, mode: OutOfRange = "raise") -> Array:
    """Float indices are truncated. In the mode `raise`, a negative index counts from the end."""
    positions = indices.astype(np.intp, copy=False)
    if mode == "wrap":  # NumPy wraps by repeated subtraction, which never ends for a huge index.
        positions = positions % max(x.shape[axis], 1)
    return np.asarray(x.take(positions, axis, mode=mode))
