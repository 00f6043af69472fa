"""The most arithmetic that this machine can do."""

from __future__ import annotations

import ctypes
import time

from dnnlfuse.native.library import native
from dnnlfuse.onednn import cpu

_STEPS = 500_000
_TRIES = 60


def peak_operations(threads: int) -> dict[str, float]:
    """A second, for each precision; a multiplication with its addition counts as two.

    float32's is measured, and the others follow from how many products their instructions hold.
    Without the C kernels, the result is empty.
    """
    if not (kernels := native()):
        return {}
    seconds = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        kernels.function("multiply_in_registers")(ctypes.c_int64(_STEPS), threads)
        seconds.append(time.perf_counter() - start)
    f32 = 2 * threads * _STEPS * kernels.rows * kernels.panel / min(seconds)
    return {"f32": f32, "bf16": 2 * f32, "int8": (4 if cpu.features().vnni else 2) * f32}
