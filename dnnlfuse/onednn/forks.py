"""Keeping a fork out of work that holds locks, which the child would inherit locked for ever.

Such locks are oneDNN's primitive cache and its lazy initializers, half-done imports, and, before
Python 3.12, every `cached_property`.
"""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")

# In case the work is itself waiting for the fork, as a custom operator might.
_MOST_SECONDS = 60


class _Own(threading.local):
    lock: threading.RLock | None = None


_own = _Own()
_locks: set[weakref.ref[threading.RLock]] = set()
_enrolment = threading.RLock()
_held_for_fork: list[threading.RLock] = []


def no_fork() -> threading.RLock:
    """While a thread holds this, a fork from another waits. Each has its own, so they never wait here."""
    if (lock := _own.lock) is None:
        with _enrolment:
            lock = threading.RLock()
            _locks.add(weakref.ref(lock, _locks.discard))
            _own.lock = lock
    return lock


def once(make: Callable[[], _T]) -> Callable[[], _T]:
    """As `functools.cache`, but threads that race all get the same result."""
    lock, cached = threading.RLock(), functools.cache(make)

    @functools.cache
    @functools.wraps(make)
    def get() -> _T:
        with no_fork(), lock:
            return cached()

    return get


def _before_fork() -> None:
    _enrolment.acquire()
    _held_for_fork.append(_enrolment)
    for reference in _locks.copy():
        if (lock := reference()) and lock.acquire(timeout=_MOST_SECONDS):
            _held_for_fork.append(lock)


def _after_fork() -> None:
    held, _held_for_fork[:] = _held_for_fork[::-1], ()
    for lock in held:
        lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
