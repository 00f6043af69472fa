"""How close int8 logits are to float logits. There are no labels, so this is not ImageNet accuracy."""

import numpy as np


def agreement(logits: np.ndarray, float_logits: np.ndarray) -> float:
    """The share of images that keep the float model's top class."""
    return float(np.mean(logits.argmax(axis=1) == float_logits.argmax(axis=1)))


def error(logits: np.ndarray, float_logits: np.ndarray) -> float:
    """The norm of the difference, over the norm of the float logits."""
    return float(np.linalg.norm(_centred(logits - float_logits)) / np.linalg.norm(_centred(float_logits)))


def _centred(logits: np.ndarray) -> np.ndarray:
    """Softmax ignores a shift of a whole row, so that counts as neither signal nor error."""
    return logits - logits.mean(axis=1, keepdims=True, dtype=np.float64)
