"""Everything that changes during a call. One call at a time uses a context."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Array
from dnnlfuse.graph.operators.indexing import outside_table
from dnnlfuse.native import statuses
from dnnlfuse.native.calls import Call, joined
from dnnlfuse.native.structs import pointer_in
from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.onednn.handles import Stream
from dnnlfuse.onednn.library import check, library
from dnnlfuse.onednn.memory import Memory, aligned_bytes
from dnnlfuse.onednn.primitive import Invocation
from dnnlfuse.onednn.signals import without_signals
from dnnlfuse.onednn.threads import ThreadCount
from dnnlfuse.plan.steps import Buffer, LateCall, NativeCall, NumpyCall, Operand, PrimitiveCall, Tensor
from dnnlfuse.runtime.schedule import Schedule
from dnnlfuse.target import Target

_NoBytes = ctypes.c_char * 0


class Context:
    def __init__(self, schedule: Schedule, target: Target, arena: Array | None = None) -> None:
        self._schedule = schedule
        self._threads = ThreadCount(target.threads)
        self._arena = aligned_bytes(schedule.arena.size) if arena is None else arena
        self.nbytes = schedule.arena.size
        self._stream = Stream()
        self._slots = {buffer: slot for slot, buffer in enumerate((*schedule.feeds, *schedule.outputs))}
        self._arrays: list[Array] = []
        """The current call's feeds and outputs, by slot."""
        self._pointers: list[list[tuple[Callable[[int], int | None], int]]] = [[] for _ in self._slots]
        """For each slot, how to set each pointer into its array, and that pointer's offset."""
        self._bound: list[object] = []
        """What the calls' arguments point into."""
        self.step_calls = [self._bind(step.call) for step in schedule.steps if step.call]
        self.calls = in_runs(self.step_calls, target)
        self._is_new = True

    def run(self, feeds: Sequence[Array], outputs: Sequence[Array]) -> None:
        """The arrays are C-ordered, and of the schedule's types."""
        if self._is_new:
            self._is_new = False
            with no_fork():  # Some kernels finish compiling, under a lock, as they first run.
                return self.run(feeds, outputs)
        try:
            self.point_at(feeds, outputs)
            with self._threads:
                for function, arguments in self.calls:
                    if status := function(*arguments):
                        raise_for(status)
        finally:
            self._arrays.clear()

    def point_at(self, feeds: Sequence[Array], outputs: Sequence[Array]) -> None:
        self._arrays[:] = *feeds, *outputs
        for array, pointers in zip(self._arrays, self._pointers, strict=True):
            address = address_of(array) if pointers else 0
            for point, offset in pointers:
                if status := point(address + offset):
                    check(status, "memory_set_data_handle")

    def _bind(self, call: PrimitiveCall | NativeCall | NumpyCall | LateCall) -> Call:
        assert not isinstance(call, LateCall), "only a plan for any size has late steps"
        if isinstance(call, NumpyCall):
            views = [tensor and self._view(tensor) for tensor in call.tensors]
            return _call_numpy, (functools.partial(call.function, call.attrs), views, self._arrays)
        if isinstance(call, NativeCall):
            self._bound.append(struct := self._arguments(call))
            return call.microkernel.function, (ctypes.addressof(struct),)
        memories = {argument: self._memory(operand) for argument, operand in call.operands.items()}
        self._bound.append(invocation := Invocation(call.primitive, self._stream, memories))
        execute, arguments = library().dnnl_primitive_execute, invocation.arguments
        if call.primitive.needs_signal_mask:
            return without_signals, (execute, *arguments)
        return execute, arguments

    def _arguments(self, call: NativeCall) -> Any:
        arguments = call.microkernel.arguments.from_buffer_copy(call.arguments)
        for offset, tensor in call.tensors.items():
            pointer = pointer_in(arguments, offset)
            if tensor.buffer in self._slots:
                self._follow(tensor, functools.partial(setattr, pointer, "value"))
            else:
                pointer.value = self._bytes(tensor.buffer).ctypes.data + tensor.offset
        return arguments

    def _memory(self, operand: Operand) -> Memory:
        if operand.buffer not in self._slots:
            return Memory(operand.descriptor, self._bytes(operand.buffer).ctypes.data + operand.offset)
        memory = Memory(operand.descriptor, None)
        self._follow(operand, functools.partial(library().dnnl_memory_set_data_handle, memory))
        return memory

    def _follow(self, place: Tensor | Operand, point: Callable[[int], int | None]) -> None:
        self._pointers[self._slots[place.buffer]].append((point, place.offset))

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


def raise_for(status: int) -> None:
    """Of a step that failed."""
    if status == statuses.OUTSIDE:
        node, index, entries = statuses.last_outside()
        raise InputError(f"{node}: {outside_table(index, entries)}.")
    check(status, "primitive_execute")


def in_runs(calls: list[Call], target: Target) -> list[Call]:
    """Each run of C calls becomes one."""
    if not (run_calls := target.microkernels.get("run_calls")):
        return calls
    runs: list[Call] = []
    for is_c, group in itertools.groupby(calls, lambda call: hasattr(call[0], "restype")):
        run = list(group)
        runs += [joined(run, run_calls)] if is_c else run
    return runs


def address_of(array: Any) -> int:
    """The buffer protocol is the quicker way, but ctypes takes only writable buffers."""
    return ctypes.addressof(_NoBytes.from_buffer(array)) if array.flags.writeable else array.ctypes.data


def _call_numpy(
    function: Callable[..., None], views: Sequence[Array | tuple[Tensor, int] | None], arrays: Sequence[Array]
) -> None:
    function(*(v[0].layout.view(arrays[v[1]], v[0].offset) if isinstance(v, tuple) else v for v in views))
