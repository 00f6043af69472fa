"""Giving each temporary buffer a place in one arena, which buffers share once they are dead."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dnnlfuse.onednn.memory import ALIGNMENT
from dnnlfuse.plan.steps import Buffer, Step


@dataclass(frozen=True)
class Arena:
    offsets: dict[Buffer, int]
    size: int


def plan_arena(steps: Sequence[Step], outside: Collection[Buffer]) -> Arena:
    """`outside` are the buffers that the caller gets, and that need no place here."""
    touched = [
        [buffer for buffer in step.call.buffers() if buffer.is_writable and buffer not in outside]
        for step in steps
        if step.call
    ]
    dying: dict[int, list[Buffer]] = defaultdict(list)
    for buffer, index in {
        buffer: index for index, buffers in enumerate(touched) for buffer in buffers
    }.items():
        dying[index].append(buffer)
    space, offsets = _FreeSpace(), {}
    for index, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = space.take(padded_size(buffer.size))
        for buffer in dying[index]:
            space.release(offsets[buffer], padded_size(buffer.size))
    return Arena(offsets, space.end)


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
