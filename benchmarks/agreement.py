"""Check that the engines of a float race computed the same thing; otherwise their times mean nothing."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

TOLERANCE = 1e-4  # Of the largest output: far above float32's rounding, far below bf16's.


def disagreements(answers: Mapping[str, Sequence[np.ndarray]]) -> list[str]:
    """Describe each pair of engines whose answers differ."""
    found = []
    for first, second in itertools.combinations(answers, 2):
        if difference := _difference(answers[first], answers[second]):
            found.append(f"{first} and {second} {difference}")
    return found


def _difference(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> str | None:
    first_shapes, second_shapes = [a.shape for a in first], [b.shape for b in second]
    if first_shapes != second_shapes:
        return f"return shapes {first_shapes} and {second_shapes}"
    for index, (a, b) in enumerate(zip(first, second, strict=True)):
        error, largest = np.abs(a - b).max(), np.abs(b).max()
        if not (np.isfinite(error) and error <= TOLERANCE * largest):
            return f"differ by {error:.3g} in output {index}, whose largest value is {largest:.3g}"
    return None
