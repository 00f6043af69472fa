"""Giving each running call a context of its own."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class PerThread(Generic[_T]):
    """Each thread keeps what it used last. When a thread ends, that is freed or becomes the one spare."""

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make
        self._local = threading.local()
        self._spare: deque[_T] = deque(maxlen=1)

    def take(self) -> _T:
        """Nobody else has it until it is put back, not even a call that interrupts this one."""
        try:
            idle: list[_T] = self._local.idle
        except AttributeError:
            idle = self._local.idle = _Idle(self._spare)
        try:
            return idle.pop() if idle else self._spare.pop()
        except IndexError:
            return self._make()

    def put_back(self, thing: _T) -> None:
        self._local.idle[:] = (thing,)


class _Idle(list[_T]):
    def __init__(self, spare: deque[_T]) -> None:
        self._spare = spare

    def __del__(self) -> None:
        self._spare.extend(self)
