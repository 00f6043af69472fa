"""Giving each temporary buffer a place in one arena, which buffers share once they are dead."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from dnnlfuse.onednn.memory import ALIGNMENT
from dnnlfuse.plan.steps import Buffer, Step
from dnnlfuse.sizes import example, larger, varies


@dataclass(frozen=True)
class Arena:
    offsets: dict[Buffer, int]
    size: int


def plan_arena(steps: Sequence[Step], outside: Collection[Buffer]) -> Arena:
    """`outside` are the buffers that the caller gets, and that need no place here."""
    lives = list(_births_and_deaths(steps, outside))
    return _in_slots(lives) if any(varies(buffer.size) for buffer, _ in lives) else _packed(lives)


_Event = tuple[Buffer, bool]
"""A buffer, and whether it is born or dies."""


def _births_and_deaths(steps: Sequence[Step], outside: Collection[Buffer]) -> Iterator[_Event]:
    touched = [
        dict.fromkeys(each for each in step.call.buffers() if each.is_writable and each not in outside)
        for step in steps
        if step.call
    ]
    last = {buffer: buffers for buffers in touched for buffer in buffers}
    born: set[Buffer] = set()
    for buffers in touched:
        yield from ((buffer, True) for buffer in buffers if buffer not in born)
        born.update(buffers)
        yield from ((buffer, False) for buffer in buffers if last[buffer] is buffers)


def _packed(lives: Sequence[_Event]) -> Arena:
    space, offsets = _FreeSpace(), {}
    for buffer, is_born in lives:
        if is_born:
            offsets[buffer] = space.take(padded_size(buffer.size))
        else:
            space.release(offsets[buffer], padded_size(buffer.size))
    return Arena(offsets, space.end)


def _in_slots(lives: Sequence[_Event]) -> Arena:
    """Where sizes vary, so would the gaps. Buffers take turns in slots, each as large as its largest."""
    slots: list[dict[int, None]] = []
    """The sizes of the buffers in each."""
    largest: list[int] = []
    free: list[int] = []
    slot_of: dict[Buffer, int] = {}
    for buffer, is_born in lives:
        if not is_born:
            free.insert(0, slot_of[buffer])  # What was freed last is still in the cache.
            continue
        wanted = example(buffer.size)
        if free:
            free.remove(
                slot := min(free, key=lambda slot: (largest[slot] < wanted, abs(largest[slot] - wanted)))
            )
        else:
            slot = len(slots)
            slots.append({})
            largest.append(0)
        slots[slot][buffer.size], slot_of[buffer] = None, slot
        largest[slot] = max(largest[slot], wanted)
    sizes = (padded_size(functools.reduce(larger, slot)) for slot in slots)
    starts = list(itertools.accumulate(sizes, initial=0))
    return Arena({buffer: starts[slot] for buffer, slot in slot_of.items()}, starts[-1])


def padded_size(size: int) -> int:
    """With slack for kernels that read whole vectors."""
    return (size // ALIGNMENT + 1) * ALIGNMENT


class _FreeSpace:
    """Best fit among the gaps; the arena grows only when none is large enough."""

    def __init__(self) -> None:
        self.end = 0
        self._by_size: list[tuple[int, int]] = []
        """The size and the start of each gap, in order."""
        self._stops: dict[int, int] = {}
        """Where each gap stops, by its start."""
        self._starts: dict[int, int] = {}
        """Where each gap starts, by its stop."""

    def take(self, size: int) -> int:
        index = bisect.bisect(self._by_size, (size, -1))
        if index < len(self._by_size):
            start, stop = self._remove(self._by_size[index][1])
            if stop - start > size:
                self._add(start + size, stop)
            return start
        start = self._remove(self._starts[self.end])[0] if self.end in self._starts else self.end
        self.end = start + size
        return start

    def release(self, start: int, size: int) -> None:
        stop = start + size
        if stop in self._stops:
            _, stop = self._remove(stop)
        if start in self._starts:
            start, _ = self._remove(self._starts[start])
        self._add(start, stop)

    def _add(self, start: int, stop: int) -> None:
        self._stops[start], self._starts[stop] = stop, start
        bisect.insort(self._by_size, (stop - start, start))

    def _remove(self, start: int) -> tuple[int, int]:
        stop = self._stops.pop(start)
        del self._starts[stop], self._by_size[bisect.bisect_left(self._by_size, (stop - start, start))]
        return start, stop
