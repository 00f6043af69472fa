"""Rounding each weight so as to cancel the errors already made, through the correlation of the inputs.

For their covariance L L^T, going from the last column to the first,

    rounded[k] = nearest(w[k] + sum over j > k of (w[j] - rounded[j]) * L[j, k] / L[k, k])
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dnnlfuse.graph import Array

_PANEL = 64  # Columns that are rounded between two matrix products.
_LEAST_DAMPING = 0.003

Nearest = Callable[[Array, int, Array], Array]
"""Takes what a column should be, its place in the order, and all columns so far, in that order."""


class Factor(NamedTuple):
    order: Array
    """Of the columns."""
    feedback: Array
    """L[j, k] / L[k, k], in that order."""


def feedback_factor(covariance: Array, rows: int) -> Factor | None:
    """None if the inputs tell nothing."""
    size = covariance.shape[-1]
    variances = np.einsum("gii->gi", covariance)
    if not np.isfinite(variances).all():
        return None
    order = np.argsort(variances.mean(axis=0), kind="stable")  # The columns that matter most go first.
    # Correlations that were measured on few rows are partly chance, and are trusted less.
    distrust = 0.1 * size / rows
    variances += (
        distrust * variances
        + (_LEAST_DAMPING + distrust * 0.1) * variances.mean(axis=1, keepdims=True)
        + 1e-30
    )
    try:
        lower = np.linalg.cholesky(covariance[:, order][:, :, order])
    except np.linalg.LinAlgError:
        return None
    return Factor(order, (lower / np.einsum("gii->gi", lower)[:, None, :]).astype(np.float32))


def round_with_feedback(ideal: Array, factor: Factor, nearest: Nearest) -> Array:
    """`ideal` is (groups, filters, columns)."""
    order, feedback = factor
    wanted = np.ascontiguousarray(ideal[:, :, order].swapaxes(1, 2))
    rounded, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for stop in range(len(order), 0, -_PANEL):
        start = max(stop - _PANEL, 0)
        targets = wanted[:, start:stop] + feedback[:, stop:, start:stop].swapaxes(1, 2) @ errors[:, stop:]
        for k in reversed(range(start, stop)):
            correction = feedback[:, None, k + 1 : stop, k] @ errors[:, k + 1 : stop]
            rounded[:, k] = nearest(targets[:, k - start] + correction[:, 0], k, rounded)
            errors[:, k] = wanted[:, k] - rounded[:, k]
    return rounded[:, np.argsort(order)].swapaxes(1, 2)
