"""Where a call's sizes and addresses go in the structs of a plan for any size."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Array
from dnnlfuse.plan.steps import Buffer, NativeCall
from dnnlfuse.runtime.schedule import Schedule
from dnnlfuse.sizes import Size

_WORD = np.dtype(np.int64)
NOWHERE, ARENA, FIRST_SLOT = range(3)
"""The bases: 0, the arena's address, and then that of each feed and output."""


class Bindings:
    """All structs lie in one array of words. Some of those are a base, plus an entry of the call's table."""

    def __init__(self, schedule: Schedule) -> None:
        self.slots = {buffer: slot for slot, buffer in enumerate((*schedule.feeds, *schedule.outputs))}
        self.starts: list[int] = []
        """Of each native step's struct, in bytes."""
        self._schedule, self._entries = schedule, dict[Size, int]()
        structs, patches = bytearray(), list[tuple[int, int, int, int]]()
        for call in (step.call for step in schedule.steps if isinstance(step.call, NativeCall)):
            self.starts.append(start := len(structs))
            structs += call.arguments
            fields = {at: self._address(each.buffer, each.offset) for at, each in call.tensors.items()}
            fields |= {at: (NOWHERE, size) for at, size in call.sizes.items()}
            patches += ((start + at, base, *self._entry(size)) for at, (base, size) in fields.items())
        self.words = np.frombuffer(bytes(structs), _WORD)
        offsets, self._bases, self._positions, self._fixed = np.array(patches, _WORD).reshape(-1, 4).T
        self._targets = offsets // _WORD.itemsize
        self._per_call = np.flatnonzero(self._bases >= FIRST_SLOT)
        self.call_targets, self.call_bases = self._targets[self._per_call], self._bases[self._per_call]
        """The words that point into feeds and outputs, which every call has elsewhere."""
        self.sizes = tuple(self._entries)

    def fill(self, words: Array, table: Array, arena: int) -> Array:
        """The table has a value for each of `sizes`, and then 0. Returns the offsets of `call_targets`."""
        found = table[self._positions] + self._fixed
        words[self._targets] = found + arena * (self._bases == ARENA)
        return np.asarray(found[self._per_call])

    def _address(self, buffer: Buffer, offset: int) -> tuple[int, int]:
        if buffer.constant is not None:
            return NOWHERE, buffer.constant.ctypes.data + offset
        if buffer in self.slots:
            return FIRST_SLOT + self.slots[buffer], offset
        return ARENA, self._schedule.arena.offsets[buffer] + offset

    def _entry(self, number: int) -> tuple[int, int]:
        """A position in the table, and what to add."""
        return (
            (self._entries.setdefault(number, len(self._entries)), 0)
            if isinstance(number, Size)
            else (-1, number)
        )
