"""Everything that changes during a call. One call at a time uses a context."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dnnlfuse.graph import Array
from dnnlfuse.kernels.steps import Buffer, NumpyCall, Operand, PrimitiveCall, Tensor
from dnnlfuse.onednn.handles import Stream
from dnnlfuse.onednn.library import check, library
from dnnlfuse.onednn.memory import Memory, aligned_bytes
from dnnlfuse.onednn.primitive import Invocation
from dnnlfuse.onednn.threads import ThreadCount
from dnnlfuse.runtime.schedule import Schedule

_Call = tuple[Callable[..., int | None], tuple[Any, ...]]


class Context:
    def __init__(self, schedule: Schedule, threads: int) -> None:
        self._schedule = schedule
        self._threads = ThreadCount(threads)
        self._arena = aligned_bytes(schedule.arena.size)
        self._stream = Stream()
        self._slots = {buffer: slot for slot, buffer in enumerate((*schedule.feeds, *schedule.outputs))}
        self._arrays: list[Array] = []
        """The current call's feeds and outputs, by slot."""
        self._movable: list[tuple[Memory, int, int]] = []
        """Memory objects that point into those arrays, with their slot and offset."""
        self._invocations: list[Invocation] = []
        self._calls = [self._bind(step.call) for step in schedule.steps if step.call]
        self._point_at = library().dnnl_memory_set_data_handle

    def run(self, feeds: Sequence[Array], outputs: Sequence[Array]) -> None:
        """The arrays are C-ordered, and of the schedule's types."""
        arrays = self._arrays
        try:
            arrays[:] = *feeds, *outputs
            for memory, slot, offset in self._movable:
                if status := self._point_at(memory, arrays[slot].ctypes.data + offset):
                    check(status, "memory_set_data_handle")
            with self._threads:
                for function, arguments in self._calls:
                    if status := function(*arguments):
                        check(status, "primitive_execute")
        finally:
            arrays.clear()

    def _bind(self, call: PrimitiveCall | NumpyCall) -> _Call:
        if isinstance(call, NumpyCall):
            return _call_numpy, (
                call.function,
                [tensor and self._view(tensor) for tensor in call.tensors],
                self._arrays,
            )
        memories = {argument: self._memory(operand) for argument, operand in call.operands.items()}
        self._invocations.append(Invocation(call.primitive, self._stream, memories))
        return library().dnnl_primitive_execute, self._invocations[-1].arguments

    def _memory(self, operand: Operand) -> Memory:
        if operand.buffer not in self._slots:
            return Memory(operand.descriptor, self._bytes(operand.buffer).ctypes.data + operand.offset)
        memory = Memory(operand.descriptor, None)
        self._movable.append((memory, self._slots[operand.buffer], operand.offset))
        return memory

    def _view(self, tensor: Tensor) -> Array | tuple[Tensor, int]:
        """An array, or what is needed to make one when the call's own memory is known."""
        if tensor.buffer in self._slots:
            return tensor, self._slots[tensor.buffer]
        return tensor.layout.view(self._bytes(tensor.buffer), tensor.offset)

    def _bytes(self, buffer: Buffer) -> Array:
        if buffer.constant is not None:
            return buffer.constant
        start = self._schedule.arena.offsets[buffer]
        return self._arena[start : start + buffer.size]


def _call_numpy(
    function: Callable[..., None], views: Sequence[Array | tuple[Tensor, int] | None], arrays: Sequence[Array]
) -> None:
    function(*(v[0].layout.view(arrays[v[1]], v[0].offset) if isinstance(v, tuple) else v for v in views))
