"""Making OpenMP's worker threads good neighbours.

A thread that waits for another spins before it sleeps. Spinning is by far the faster on an idle machine.
Beside a busy process, though, the spinner holds the very core that the other thread needs, and a call takes
up to a hundred times as long. So threads spin freely only until the process finds itself preempted.
"""

from __future__ import annotations

import ctypes
import os
import resource
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dnnlfuse.onednn.forks import once
from dnnlfuse.onednn.openmp import Runtime

_SPIN_VARIABLE = "GOMP_SPINCOUNT"
_SPINS = "20000"

_SECONDS_BETWEEN_LOOKS = 0.02
# Even an idle machine preempts each thread now and then, in bursts.
_PREEMPTIONS_A_SECOND = 40
_BURST = 6
_SECONDS_OF_RESTRAINT = 0.5


@once  # Before `bounded_spinning`, in any thread, sets the variable itself.
def _user_has_chosen() -> bool:
    return _SPIN_VARIABLE in os.environ or "OMP_WAIT_POLICY" in os.environ


@contextmanager
def bounded_spinning() -> Iterator[None]:
    """libgomp reads this as it loads, and never again. Its default is fifteen times as long."""
    if _user_has_chosen():
        yield
        return
    os.environ[_SPIN_VARIABLE] = _SPINS
    try:
        yield
    finally:
        os.environ.pop(_SPIN_VARIABLE, None)


class Workers:
    """libgomp cuts its spinning short while it manages more threads than there are CPUs, and has no other
    switch for that. So restraint consists of holding a team of sleeping threads.
    """

    def __init__(self, runtime: Runtime | None) -> None:
        self._runtime = runtime
        self._parallel = runtime.parallel if runtime and runtime.is_gnu and not _user_has_chosen() else None
        self._start_afresh()
        os.register_at_fork(before=self._stop, after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._holder: threading.Thread | None = None
        self._release = threading.Event()
        self._looked, self._preemptions, self._crowded_until = time.monotonic(), _preemptions(), 0.0
        self._excess, self._largest_team = 0.0, 0

    def adapt(self, threads: int) -> None:
        """Call before each piece of work, with the size of its team. It almost always returns at once."""
        now = time.monotonic()
        # The count is the whole process's, so a small model must allow for a large one.
        if threads > self._largest_team:
            self._largest_team = threads
        if (seconds := now - self._looked) < _SECONDS_BETWEEN_LOOKS or not self._parallel:
            return
        before, self._preemptions, self._looked = self._preemptions, _preemptions(), now
        running = min(self._largest_team, len(os.sched_getaffinity(0)))
        excess = self._excess + self._preemptions - before - _PREEMPTIONS_A_SECOND * running * seconds
        self._excess = min(max(excess, 0), _BURST * running)
        if excess > _BURST * running:
            self._crowded_until = now + max(_SECONDS_OF_RESTRAINT, 4 * seconds)
            if not (self._holder and self._holder.is_alive()):
                self._restrain()

    def _restrain(self) -> None:
        release = threading.Event()
        holder = threading.Thread(
            target=self._hold_a_team, args=(release,), name="dnnlfuse restraint", daemon=True
        )
        with suppress(RuntimeError):  # No more threads can start, which is no reason to fail the call.
            holder.start()
            self._holder, self._release = holder, release

    def _hold_a_team(self, release: threading.Event) -> None:
        assert self._runtime and self._parallel
        nothing = ctypes.CDLL(None).getpid
        self._parallel(nothing, None, len(os.sched_getaffinity(0)) + 1, 0)
        while (seconds := self._crowded_until - time.monotonic()) > 0 and not release.wait(seconds):
            pass
        self._runtime.stop_pool()

    def _stop(self) -> None:
        """A child would go on counting the held team, though it does not inherit it."""
        holder, release = self._holder, self._release
        if holder:
            release.set()
            holder.join()


def _preemptions() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
