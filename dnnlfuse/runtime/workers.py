"""Sharing one call's work among threads that all models use, and that wait for the next call."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import TypeVar

_T = TypeVar("_T")
IDLE_SECONDS = 30.0
"""After these, a thread that has had no work ends."""


def drained(waiting: deque[_T]) -> Iterator[_T]:
    """Several threads may drain one queue."""
    with contextlib.suppress(IndexError):
        while True:
            yield waiting.popleft()


class _Pool:
    """It starts a thread whenever none is idle, so a call never waits behind another.

    Python's own pool would keep the interpreter from ending, and would not work in a forked child.
    """

    def __init__(self) -> None:
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._idle: deque[SimpleQueue[tuple[Callable[[], None], threading.Event]]] = deque()

    def start(self, task: Callable[[], None]) -> threading.Event:
        """The event is set when the task, which must not raise, has ended."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name="dnnlfuse slices", daemon=True).start()
        inbox.put((task, ended := threading.Event()))
        return ended

    def _serve(self, inbox: SimpleQueue[tuple[Callable[[], None], threading.Event]]) -> None:
        while True:
            try:
                task, ended = inbox.get(timeout=IDLE_SECONDS)
            except Empty:
                with contextlib.suppress(ValueError):  # Then a call has just taken it.
                    self._idle.remove(inbox)
                    return
                continue
            task()
            del task  # Or it would keep the call's arrays and its model alive.
            self._idle.append(inbox)
            ended.set()


_pool = _Pool()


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
                started.append(_pool.start(functools.partial(guarded, argument)))
        work(arguments[0])
    finally:
        stop()
        for ended in started:
            ended.wait()
    if failures:
        raise failures[0]
