"""The plans that were used last, within a budget of bytes that all of a model's caches share."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from dnnlfuse.capacity import heap_bytes, release_free_memory
from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.onednn.primitive import forget_compiled_kernels
from dnnlfuse.plan.weights import WeightStore
from dnnlfuse.runtime.courtesy import making_way

# For plans, their compiled kernels and their constants, beyond one packed copy of the weights.
BUDGET_BYTES = 128 << 20
_BYTES_A_STEP = 4 << 10  # Python's own objects, which the heap does not show.
_BYTES_WORTH_RELEASING, _BYTES_WORTH_WAITING_FOR = 8 << 20, 32 << 20

_ticks = itertools.count()


_P = TypeVar("_P")


class Budget:
    def __init__(self, weights: WeightStore) -> None:
        self.weights = weights
        self.caches: WeakSet[PlanCache[Any]] = WeakSet()
        self.lock = threading.RLock()
        """For changes to any of its caches. Nothing is planned under it."""
        self.charges: dict[int, int] = {}
        """The bytes of each plan that is kept."""

    def _used(self) -> int:
        return sum(self.charges.copy().values())

    def make_room(self) -> None:
        """Each cache keeps the plan that it used last, so that no call evicts what it needs again."""
        if self._used() <= BUDGET_BYTES:
            return
        spare = [(entry.used_at, key, cache) for cache in self.caches for key, entry in cache.by_age()[:-1]]
        for _, key, cache in sorted(spare, key=lambda found: found[0]):
            cache.drop(key)
            if self._used() <= BUDGET_BYTES * 3 // 4:
                break


class _Entry(Generic[_P]):
    dropped_bytes = 0
    """Of all models, since memory was last released."""

    def __init__(self, plan: _P, charge: int, held: int, budget: Budget) -> None:
        self.plan, self._held, self._charges = plan, held, budget.charges
        self.used_at = next(_ticks)
        self._charges[id(self)] = charge

    def __del__(self) -> None:
        del self.plan, self._charges[id(self)]
        _Entry.dropped_bytes += self._held
        if _Entry.dropped_bytes > _BYTES_WORTH_RELEASING and not sys.is_finalizing():
            forget_compiled_kernels()
            release_free_memory(at_once=_Entry.dropped_bytes > _BYTES_WORTH_WAITING_FOR)
            _Entry.dropped_bytes = 0


class PlanCache(Generic[_P]):
    """A call that finds its plan takes no lock."""

    def __init__(self, budget: Budget, capacity: int) -> None:
        self._budget, self._capacity = budget, capacity
        self._entries: dict[Hashable, _Entry[_P]] = {}
        with budget.lock:
            budget.caches.add(self)

    def get(self, key: Hashable) -> _P | None:
        if not (entry := self._entries.get(key)):
            return None
        entry.used_at = next(_ticks)
        return entry.plan

    def __iter__(self) -> Iterator[tuple[Hashable, _P]]:
        """In the order in which they were made."""
        return ((key, entry.plan) for key, entry in self._entries.items())

    def add(self, key: Hashable, make: Callable[[], tuple[_P, int]]) -> _P:
        """`make` gives the plan, and how many steps it has."""
        weights = self._budget.weights
        with no_fork(), making_way():
            heap, packed = heap_bytes(), weights.bytes_made
            plan, steps = make()
            packed = weights.bytes_made - packed
            own = max(heap_bytes(since=heap) - packed, 0) + _BYTES_A_STEP * steps
            entry = _Entry(plan, own + packed * bool(self._entries), own + packed, self._budget)
            with self._budget.lock:
                self._entries = {**self._entries, key: entry}
                if len(self._entries) > self._capacity:
                    self.drop(self.by_age()[0][0])
                self._budget.make_room()
        return plan

    def by_age(self) -> list[tuple[Hashable, _Entry[_P]]]:
        return sorted(self._entries.items(), key=lambda item: item[1].used_at)

    def drop(self, key: Hashable) -> None:
        self._entries = {other: entry for other, entry in self._entries.items() if other is not key}
