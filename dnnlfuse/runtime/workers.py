"""Sharing one call's work among threads that last only as long as it does, so that no fork inherits any."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def drained(waiting: deque[_T]) -> Iterator[_T]:
    """Several threads may drain one queue."""
    with contextlib.suppress(IndexError):
        while True:
            yield waiting.popleft()


def run_in_threads(work: Callable[[_T], None], arguments: Sequence[_T], stop: Callable[[], None]) -> None:
    """`work` drains a queue, and `stop` empties it. The first argument is the calling thread's."""
    failures: list[BaseException] = []

    def guarded(argument: _T) -> None:
        try:
            work(argument)
        except BaseException as failure:
            failures.append(failure)
            stop()

    started = []
    try:
        with contextlib.suppress(RuntimeError):  # If no more threads can start, the others do their share.
            for argument in arguments[1:]:
                thread = threading.Thread(target=guarded, args=(argument,), name="dnnlfuse slices")
                thread.start()
                started.append(thread)
        work(arguments[0])
    finally:
        stop()
        for thread in started:
            thread.join()
    if failures:
        raise failures[0]
