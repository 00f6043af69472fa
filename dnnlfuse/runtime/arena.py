"""Giving each temporary buffer a place in one arena, which buffers share once they are dead."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dnnlfuse.kernels.steps import Buffer, Step
from dnnlfuse.onednn.memory import ALIGNMENT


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
                offsets[buffer] = space.take(_padded(buffer))
        for buffer in dying[index]:
            space.release(offsets[buffer], _padded(buffer))
    return Arena(offsets, space.end)


def _padded(buffer: Buffer) -> int:
    return (buffer.size // ALIGNMENT + 1) * ALIGNMENT


class _FreeSpace:
    """Best fit among the gaps; the arena grows only when none is large enough."""

    def __init__(self) -> None:
        self.end = 0
        self._gaps: list[tuple[int, int]] = []  # (start, stop), in order.

    def take(self, size: int) -> int:
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= size]
        if fitting:
            start, stop = best = min(fitting, key=lambda gap: gap[1] - gap[0])
            index = self._gaps.index(best)
            self._gaps[index : index + 1] = [(start + size, stop)] if stop - start > size else []
            return start
        start = self._gaps.pop()[0] if self._gaps and self._gaps[-1][1] == self.end else self.end
        self.end = start + size
        return start

    def release(self, start: int, size: int) -> None:
        stop, index = start + size, bisect.bisect(self._gaps, (start, 0))
        if index < len(self._gaps) and self._gaps[index][0] == stop:
            stop = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        self._gaps.insert(index, (start, stop))
