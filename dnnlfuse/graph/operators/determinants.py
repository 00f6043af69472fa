"""The determinants of square matrices."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph.registry import operator, widened
from dnnlfuse.graph.values import Array, TensorType


def _determinant_type(x: TensorType) -> TensorType:
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError("expected square matrices in the last two axes")
    return x.with_shape(x.shape[:-2])


@operator(_determinant_type)
def determinant(x: Array) -> Array:
    return np.asarray(np.linalg.det(widened(x)))
