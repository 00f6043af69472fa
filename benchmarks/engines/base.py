"""What the runner needs from an engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Protocol

import numpy as np

from benchmarks.workload import Feeds, Workload


class UnreadableModelError(Exception):
    """A peer cannot load or quantize the model, and so does not race on it."""


@contextmanager
def failing_as_unreadable(is_expected: bool = True) -> Iterator[None]:
    """A peer's quantizer may fail in any way."""
    try:
        yield
    except Exception as error:
        if not is_expected:
            raise
        raise UnreadableModelError((str(error).strip() or repr(error)).splitlines()[-1][:200]) from None


class Engine(Protocol):
    """A runtime, set up for one workload.

    An engine imports its library in `__init__`. That runs in the engine's own process, which therefore
    holds no other runtime's thread pool.
    """

    reads_checkpoints: ClassVar[bool]  # If not, the workload must have an ONNX file.

    def __init__(self, workload: Workload) -> None:
        """Load, optimize and, for int8, quantize. A race does not time this."""

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        """Answer feeds shaped like the workload's, from NumPy in to NumPy out. A race times this."""
