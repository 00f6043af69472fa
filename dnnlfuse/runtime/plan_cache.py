"""The plans that were used last, bounded by their number and by the constants that they hold."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.runtime.plans import Plan

# Plans share their weights, but shapes may call for other packings, and for masks and tables of their own.
_MOST_PACKINGS = 3
SPARE_BYTES = 128 << 20


@dataclass(slots=True)
class _Entry:
    plan: Plan
    used_at: int


class PlanCache:
    """A call that finds its plan takes no lock."""

    def __init__(self, make: Callable[..., Plan], capacity: int) -> None:
        self._make, self._capacity = make, capacity
        self._entries: dict[Hashable, _Entry] = {}
        self._now = 0
        self._planning = threading.RLock()

    def get(self, *key: Hashable) -> Plan:
        entry = self._entries.get(key) or self._add(key)
        entry.used_at = self._now
        return entry.plan

    def _add(self, key: tuple[Hashable, ...]) -> _Entry:
        """One at a time, so that threads which race neither compile nor pack anything twice."""
        with no_fork(), self._planning:
            if entry := self._entries.get(key):
                return entry
            entry = _Entry(self._make(*key), self._now)
            self._now += 1
            kept = [*sorted(self._entries.items(), key=lambda item: item[1].used_at), (key, entry)]
            while len(kept) > self._capacity or _hold_too_much([each.plan for _, each in kept]):
                del kept[0]
            self._entries = dict(kept)
            return entry


def _hold_too_much(plans: Sequence[Plan]) -> bool:
    largest = max(sum(plan.constants.values()) for plan in plans)
    distinct = {key: size for plan in plans for key, size in plan.constants.items()}
    return sum(distinct.values()) > _MOST_PACKINGS * largest + SPARE_BYTES
