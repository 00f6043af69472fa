"""The OpenMP thread count that oneDNN's kernels are built and run with.

oneDNN divides a kernel's work as it builds it, and leaves undone the share of any thread that does not come.
"""

from __future__ import annotations

import functools
import os

from dnnlfuse.capacity import usable_cpus
from dnnlfuse.errors import UnsupportedError
from dnnlfuse.onednn import openmp
from dnnlfuse.onednn.forks import no_fork, once
from dnnlfuse.onednn.library import library
from dnnlfuse.onednn.spinning import Workers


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
        runtime = _runtime()
    except UnsupportedError:  # There is no oneDNN.
        return None
    return int(runtime.count_cpus()) if runtime else None


def team_size(wanted: int) -> int:
    """How many of these threads the calling thread will really get. Any library may change that."""
    if wanted == 1 or not (runtime := _runtime()):
        return wanted
    if runtime.in_parallel() or not runtime.active_levels() or runtime.has_lost_pool():
        return 1
    return _granted(runtime, wanted)


def cause_of_short_team() -> str:
    """Why `team_size` is less than was wanted, with the way out."""
    runtime = _runtime()
    assert runtime
    if runtime.has_lost_pool():
        return (
            f"this process was forked while {runtime.path} may have had workers, and would wait for them. "
            "Import dnnlfuse before the fork, with a libgomp of GCC 9 or later, or call it from a new thread"
        )
    if runtime.in_parallel():
        return "the call comes from inside an OpenMP parallel region. Make it from another thread"
    if not runtime.active_levels():
        return "OMP_MAX_ACTIVE_LEVELS, or omp_set_max_active_levels, forbids parallel regions. Raise it to 1"
    return f"{runtime.path} starts no more. Raise or unset its limit, such as OMP_THREAD_LIMIT"


@functools.cache
def _granted(runtime: openmp.Runtime, wanted: int) -> int:
    """Counted, since each runtime has limits of its own besides the standard's."""
    with no_fork(), ThreadCount(wanted):
        return runtime.count_team()


@once
def _runtime() -> openmp.Runtime | None:
    library()
    return openmp.adopted


@once
def _workers() -> Workers:
    return Workers(_runtime())


class ThreadCount:
    """Fixes the size of the calling thread's teams for a while, at a count from `team_size`.

    The ambient settings cannot be trusted (importing MXNet halves the count, and a dynamic team follows the
    machine's load) and are not ours to keep changed.
    """

    def __init__(self, count: int) -> None:
        self._count = self._ambient = count
        self._was_dynamic = False
        self._runtime, self._adapt = _runtime(), _workers().adapt

    def __enter__(self) -> None:
        if not (runtime := self._runtime):
            return
        if self._count > 1:
            self._adapt(self._count)
            self._was_dynamic = runtime.get_dynamic()
            if self._was_dynamic:
                runtime.set_dynamic(False)
        self._ambient = runtime.get_threads()
        if self._ambient != self._count:
            runtime.set_threads(self._count)

    def __exit__(self, *_: object) -> None:
        if not (runtime := self._runtime):
            return
        if self._ambient != self._count:
            runtime.set_threads(self._ambient)
        if self._was_dynamic:
            runtime.set_dynamic(True)
