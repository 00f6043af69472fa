"""How close quantized answers are to float ones. There are no labels, so this is not ImageNet accuracy."""

from collections.abc import Sequence

import numpy as np


def agreement(logits: np.ndarray, float_logits: np.ndarray) -> float:
    """The share of images that keep the float model's top class."""
    return float(np.mean(logits.argmax(axis=1) == float_logits.argmax(axis=1)))


def error(logits: np.ndarray, float_logits: np.ndarray) -> float:
    """The norm of the difference, over the norm of the float logits."""
    return float(np.linalg.norm(_centred(logits - float_logits)) / np.linalg.norm(_centred(float_logits)))


def worst_output_error(
    answers: Sequence[Sequence[np.ndarray]], expected: Sequence[Sequence[np.ndarray]]
) -> float:
    """Each output's relative L2 error is taken over all calls at once."""
    found, wanted = (
        [np.concatenate(parts, axis=None) for parts in zip(*calls, strict=True)]
        for calls in (answers, expected)
    )
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(found, wanted, strict=True))


def mean_divergence(logits: np.ndarray, float_logits: np.ndarray) -> float:
    """Kullback and Leibler's, from the float model's distribution, in nats for each position."""
    found, wanted = (
        x - np.logaddexp.reduce(x, axis=-1, keepdims=True, dtype=float) for x in (logits, float_logits)
    )
    return float(np.mean(np.sum(np.exp(wanted) * (wanted - found), axis=-1)))


def _centred(logits: np.ndarray) -> np.ndarray:
    """Softmax ignores a shift of a whole row, so that counts as neither signal nor error."""
    return logits - logits.mean(axis=1, keepdims=True, dtype=np.float64)
