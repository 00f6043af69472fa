"""The context of a plan for any size. Its arena grows to that of the largest call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.graph import Array
from dnnlfuse.native.calls import Call
from dnnlfuse.onednn.memory import aligned_bytes
from dnnlfuse.onednn.threads import ThreadCount
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Buffer, LateCall, NativeCall, NumpyCall
from dnnlfuse.runtime.bindings import FIRST_SLOT, Bindings
from dnnlfuse.runtime.context import Context, address_of, in_runs, raise_for
from dnnlfuse.runtime.late import LateStep
from dnnlfuse.runtime.schedule import Schedule
from dnnlfuse.sizes import Size, resolved
from dnnlfuse.target import Target

_CONTEXTS_A_LATE_STEP = 4


class Sizes(NamedTuple):
    values: Mapping[Size, int]
    table: Array
    """As `Bindings.fill` takes it."""


class _GrowingBytes:
    """Pages that no call has touched cost nothing, so it grows ahead, and seldom has to move."""

    def __init__(self) -> None:
        self.bytes, self.used = aligned_bytes(0), 0

    def reserve(self, size: int) -> Array:
        if size > self.bytes.size:
            self.bytes = aligned_bytes(0)  # The two are never held together.
            try:
                self.bytes = aligned_bytes(2 * size)
            except MemoryError:
                self.bytes = aligned_bytes(size)
        self.used = max(self.used, size)
        return self.bytes


class _Memory:
    """What the steps that run in Python need of the call."""

    def __init__(self, schedule: Schedule, bindings: Bindings) -> None:
        self._offsets, self._slots = schedule.arena.offsets, bindings.slots
        self.arena, self.scratch = _GrowingBytes(), _GrowingBytes()
        self.values: Mapping[Size, int] = {}
        self.arrays: list[Array] = []
        """The feeds and the outputs, by slot."""

    def of(self, buffer: Buffer) -> Array:
        if buffer.constant is not None:
            return buffer.constant
        if buffer in self._slots:
            return self.arrays[self._slots[buffer]]
        start, size = resolved((self._offsets[buffer], buffer.size), self.values)
        return self.arena.bytes[start : start + size]


class _NumpyStep:
    def __init__(self, call: NumpyCall, memory: _Memory) -> None:
        self._call, self._memory = call, memory
        self._values: object = None
        self._attrs: Mapping[str, Any] = {}
        self._places: list[tuple[Buffer, Layout, int] | None] = []

    def __call__(self) -> None:
        call, memory, values = self._call, self._memory, self._memory.values
        if values is not self._values:
            self._attrs = resolved(call.attrs, values)
            self._places = [
                each and (each.buffer, each.layout.at(values), resolved(each.offset, values))
                for each in call.tensors
            ]
            self._values = values
        call.function(
            self._attrs, *[place and place[1].view(memory.of(place[0]), place[2]) for place in self._places]
        )


class _LateStep:
    """All late steps take turns in one piece of scratch memory."""

    def __init__(self, call: LateCall, step: LateStep, memory: _Memory, target: Target) -> None:
        # First, so that they are gone when the step's end gives the memory of their kernels back.
        self._contexts: dict[Schedule, Context] = {}
        self._call, self._step, self._memory, self._target = call, step, memory, target
        self._scratch_size = 0

    def __call__(self) -> None:
        memory, schedule = self._memory, self._step.schedule_at(self._memory.values)
        scratch = memory.scratch.reserve(schedule.arena.size)
        if scratch.size != self._scratch_size:  # It has moved.
            self._contexts, self._scratch_size = {}, scratch.size
        if not (context := self._contexts.get(schedule)):
            recent = list(self._contexts.items())[1 - _CONTEXTS_A_LATE_STEP :]
            self._contexts = {each: context for each, context in recent if self._step.keeps(each)}
            context = self._contexts[schedule] = Context(schedule, self._target, scratch)
        arrays = [memory.of(tensor.buffer) for tensor in self._call.tensors]
        context.run(arrays[: len(schedule.feeds)], arrays[len(schedule.feeds) :])


class FamilyContext:
    def __init__(
        self, schedule: Schedule, target: Target, bindings: Bindings, late: Mapping[LateCall, LateStep]
    ) -> None:
        self._schedule, self._bindings, self._threads = schedule, bindings, ThreadCount(target.threads)
        self._memory, self._words = _Memory(schedule, bindings), bindings.words.copy()
        self._bases = np.zeros(FIRST_SLOT + len(bindings.slots), np.int64)
        self._sizes: Sizes | None = None
        self._call_offsets: Array = self._bases[:0]
        starts, self.step_calls = iter(bindings.starts), list[Call]()
        for call in filter(None, (step.call for step in schedule.steps)):
            if isinstance(call, NativeCall):
                self.step_calls.append((call.microkernel.function, (self._words.ctypes.data + next(starts),)))
            elif isinstance(call, LateCall):
                self.step_calls.append((_LateStep(call, late[call], self._memory, target), ()))
            else:
                assert isinstance(call, NumpyCall), "a primitive holds for one size"
                self.step_calls.append((_NumpyStep(call, self._memory), ()))
        self.calls = in_runs(self.step_calls, target)

    @property
    def nbytes(self) -> int:
        return self._memory.arena.used + self._memory.scratch.used

    def resize(self, sizes: Sizes) -> None:
        if sizes is not self._sizes:
            self._sizes, self._memory.values = None, sizes.values
            arena = self._memory.arena.reserve(resolved(self._schedule.arena.size, sizes.values))
            self._call_offsets = self._bindings.fill(self._words, sizes.table, address_of(arena))
            self._sizes = sizes

    def run(self, feeds: Sequence[Array], outputs: Sequence[Array]) -> None:
        """The arrays are C-ordered, and of the types that the last `resize` gives them."""
        arrays, bindings = self._memory.arrays, self._bindings
        try:
            arrays[:] = *feeds, *outputs
            self._bases[FIRST_SLOT:] = list(map(address_of, arrays))
            self._words[bindings.call_targets] = self._bases[bindings.call_bases] + self._call_offsets
            with self._threads:
                for function, arguments in self.calls:
                    if status := function(*arguments):
                        raise_for(status)
        finally:
            arrays.clear()
