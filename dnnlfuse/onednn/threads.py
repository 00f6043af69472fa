"""The OpenMP thread count that oneDNN's kernels are built and run with."""

from __future__ import annotations

import os

from dnnlfuse.capacity import usable_cpus
from dnnlfuse.errors import UnsupportedError
from dnnlfuse.onednn.forks import once
from dnnlfuse.onednn.library import library
from dnnlfuse.onednn.openmp import Workers


def default_thread_count() -> int:
    """`OMP_NUM_THREADS` if the user set it, or else every CPU that this process may use."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    return usable_cpus(_cpus_before_binding())


def _cpus_before_binding() -> int | None:
    """Asked to bind its threads, OpenMP narrows the main thread's affinity to one place as it loads."""
    if os.environ.keys().isdisjoint(("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")):
        return None
    try:
        return int(library().omp_get_num_procs())
    except (UnsupportedError, AttributeError):  # There is no oneDNN, or it has no OpenMP.
        return None


@once
def _workers() -> Workers:
    return Workers(library())


class ThreadCount:
    """Sets the calling thread's OpenMP count for a while.

    The ambient count cannot be trusted (importing MXNet halves it) and is not ours to keep changed.
    """

    def __init__(self, count: int) -> None:
        self._count = self._ambient = count
        self._adapt = _workers().adapt
        # Looked up through libdnnl, these belong to the OpenMP runtime that it really uses.
        # A build without OpenMP has neither, and manages its own threads.
        self._get = getattr(library(), "omp_get_max_threads", lambda: count)
        self._set = getattr(library(), "omp_set_num_threads", lambda _: None)

    def __enter__(self) -> None:
        if self._count > 1:
            self._adapt()
        self._ambient = self._get()
        if self._ambient != self._count:
            self._set(self._count)

    def __exit__(self, *_: object) -> None:
        if self._ambient != self._count:
            self._set(self._ambient)
