"""Giving each running call a context of its own, and bounding the memory that idle contexts keep."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakValueDictionary


class _Measured(Protocol):
    @property
    def nbytes(self) -> int: ...


_T = TypeVar("_T", bound=_Measured)

_ticks = itertools.count()


class IdleBudget(threading.local):
    """The bytes that each thread may keep idle among all of a model's plans, besides its largest context."""

    def __init__(self, size: int, spares: _Group) -> None:
        self.own, self.spares = _Group(size), spares

    @classmethod
    def of(cls, size: int) -> IdleBudget:
        """The threads that have finished count together as one."""
        return cls(size, _Group(size))


class ContextPool(Generic[_T]):
    """Each thread keeps what it used last. When a thread ends, that is freed or becomes the one spare."""

    def __init__(self, make: Callable[[], _T], budget: IdleBudget) -> None:
        self._make, self._budget = make, budget
        self._local = threading.local()
        self._spare: _Slot[_T] = _Slot(budget.spares)

    def take(self) -> _T:
        """Nobody else has it until it is put back, not even a call that interrupts this one."""
        try:
            idle: _Slot[_T] = self._local.idle
        except AttributeError:
            idle = self._local.idle = _ThreadSlot(self._budget.own, self._spare)
        if idle:
            return idle.pop()
        idle.make_room()
        try:
            return self._spare.pop()
        except IndexError:
            return self._make()

    def put_back(self, context: _T) -> None:
        idle = self._local.idle
        idle[:] = (context,)
        if (size := context.nbytes) != idle.size:
            idle.size = size
            idle.make_room()


class _Group:
    """Slots that share one budget of `size` bytes."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.slots: WeakValueDictionary[int, _Slot[Any]] = WeakValueDictionary()


class _Slot(list[_T]):
    """Holds one context of `size` bytes, or none."""

    def __init__(self, group: _Group) -> None:
        self.size, self.filled_at, self._group = 0, next(_ticks), group
        group.slots[self.filled_at] = self

    def make_room(self) -> None:
        """For this slot's context, by emptying the slots that were filled first."""
        self.filled_at = next(_ticks)
        others = [slot for each in self._group.slots.valuerefs() if (slot := each()) and slot is not self]
        others.sort(key=lambda slot: slot.filled_at)
        sizes = [*(slot.size for slot in others), self.size]
        while sum(sizes) - max(sizes) > self._group.size:
            del sizes[0]
            others.pop(0).clear()


class _ThreadSlot(_Slot[_T]):
    def __init__(self, group: _Group, spare: _Slot[_T]) -> None:
        self._spare = spare
        super().__init__(group)

    def __del__(self) -> None:
        if self:
            self._spare[:], self._spare.size = self, self.size
            self._spare.make_room()
