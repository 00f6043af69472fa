"""Making OpenMP's worker threads good neighbours, and safe to fork from."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

_SPIN_VARIABLE = "GOMP_SPINCOUNT"
_SPINS = "1000"
_SOFT_PAUSE = 1


@contextmanager
def brief_spinning() -> Iterator[None]:
    """libgomp reads this as it loads, and never again.

    By default a waiting thread spins for milliseconds. Beside a busy process, it then holds the very core
    that the thread it waits for needs, and a call takes up to a hundred times as long.
    """
    if _SPIN_VARIABLE in os.environ or "OMP_WAIT_POLICY" in os.environ:
        yield
        return
    os.environ[_SPIN_VARIABLE] = _SPINS
    try:
        yield
    finally:
        os.environ.pop(_SPIN_VARIABLE, None)


def stop_threads_before_forks(library: ctypes.CDLL) -> None:
    """A child would wait for ever on workers that it did not inherit. They start again when next needed."""
    if pause := getattr(library, "omp_pause_resource_all", None):
        os.register_at_fork(before=functools.partial(pause, _SOFT_PAUSE))
