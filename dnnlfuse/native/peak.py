"""The most arithmetic that this machine can do.

A team is as slow as its unluckiest thread, for as long as a neighbour is busy or two of its threads share a
core. So one core is timed alone, in bursts far shorter than a time slice, and the best burst counts.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import perf_counter

from dnnlfuse.capacity import one_cpu_per_core
from dnnlfuse.native.library import Microkernel, native
from dnnlfuse.onednn.platform import loaded_platform

_STEPS = 100_000  # About 0.2 ms.
_BURSTS, _VISITS = 16, 16

_best_of_a_core = 0.0


def peak_operations(threads: int) -> dict[str, float]:
    """A second, for each precision; a multiplication with its addition counts as two.

    Each call measures again, and the best so far stands. float32's is measured, and the others follow from
    how many products their instructions hold. Without the C kernels, the result is empty.
    """
    global _best_of_a_core
    if not (build := native()):
        return {}
    kernel, cpus = build.microkernels["multiply_in_registers"], one_cpu_per_core()
    with ThreadPoolExecutor(1) as other_thread:  # The caller's affinity is not ours to change.
        seconds = other_thread.submit(_shortest_burst, kernel, cpus).result()
    _best_of_a_core = max(_best_of_a_core, 2 * _STEPS * kernel.tile.rows * kernel.tile.panel / seconds)
    f32 = _best_of_a_core * min(threads, len(cpus))
    int8 = (4 if loaded_platform().has_vnni else 2) * f32
    return {"f32": f32, "bf16": 2 * f32, "int16": int8 / 2, "int8": int8}


def _shortest_burst(kernel: Microkernel, cpus: Sequence[int]) -> float:
    """On cores from all over the machine, which need not be equally fast or equally busy."""
    multiply, arguments, seconds = kernel.function, ctypes.pointer(kernel.arguments(steps=_STEPS)), []
    for visit in range(_VISITS):
        with suppress(OSError):  # A sandbox may forbid it.
            os.sched_setaffinity(0, {cpus[visit * len(cpus) // _VISITS]})
        for _ in range(_BURSTS):
            start = perf_counter()
            multiply(arguments)
            seconds.append(perf_counter() - start)
    return min(seconds)
