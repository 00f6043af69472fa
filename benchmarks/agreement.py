"""Check that the engines of a float race computed the same thing; otherwise their times mean nothing."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

TOLERANCE = 1e-4  # Of the largest output: far above float32's rounding, far below bf16's.
TRAINED_TOLERANCE = 1e-3  # On ppocr-v4-det, ONNX Runtime's optimizer alone moves its answers by over 1e-4.
_LOGISTIC_ERROR = 2e-7  # ONNX Runtime's, however small the probability. A detector's may all be below 1e-4.
INT8_TOLERANCE = 0.1  # A file that quantizes as it runs turns any rounding into other codes.


def disagreements(answers: Mapping[str, Sequence[np.ndarray]], tolerance: float = TOLERANCE) -> list[str]:
    """Describe each pair of engines whose answers differ."""
    found = []
    for first, second in itertools.combinations(answers, 2):
        if difference := _difference(answers[first], answers[second], tolerance):
            found.append(f"{first} and {second} {difference}")
    return found


def stream_difference(
    first: Sequence[Sequence[np.ndarray]], second: Sequence[Sequence[np.ndarray]]
) -> str | None:
    """Compare each output over all calls at once, since one call's may be all but zero."""
    for call, answers in enumerate(zip(first, second, strict=True)):
        first_shapes, second_shapes = ([output.shape for output in answer] for answer in answers)
        if first_shapes != second_shapes:
            return f"return shapes {first_shapes} and {second_shapes} in call {call}"
    return _difference(_joined(first), _joined(second), TRAINED_TOLERANCE)


def _joined(answers: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(outputs, axis=None) for outputs in zip(*answers, strict=True)]


def _difference(first: Sequence[np.ndarray], second: Sequence[np.ndarray], tolerance: float) -> str | None:
    floor = _LOGISTIC_ERROR if tolerance >= TRAINED_TOLERANCE else 0
    first_shapes, second_shapes = [a.shape for a in first], [b.shape for b in second]
    if first_shapes != second_shapes:
        return f"return shapes {first_shapes} and {second_shapes}"
    for index, (a, b) in enumerate(zip(first, second, strict=True)):
        error, largest = np.abs(a - b).max(), np.abs(b).max()
        allowed = max(tolerance * largest, floor) if b.dtype.kind == "f" else 0  # Tokens must be equal.
        if not (np.isfinite(error) and error <= allowed):
            return f"differ by {error:.3g} in output {index}, whose largest value is {largest:.3g}"
    return None
