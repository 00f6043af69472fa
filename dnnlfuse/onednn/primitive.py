"""Primitives: choosing an implementation, compiling it and binding it to memory."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Mapping
from typing import Any

from dnnlfuse.onednn import abi
from dnnlfuse.onednn.forks import no_fork
from dnnlfuse.onednn.handles import Handle, Stream, engine
from dnnlfuse.onednn.library import call, check, library
from dnnlfuse.onednn.memory import Descriptor, Memory

_flushing = threading.RLock()


class Implementation(Handle):
    """The kernel that oneDNN chose for an operation (its primitive descriptor), not yet compiled."""

    kind = "primitive_desc"
    needs_signal_mask = False

    @classmethod
    def find(cls, operation: str, *arguments: Any) -> Implementation | None:
        """None where oneDNN has no kernel for these arguments."""
        found, function = cls(), f"{operation}_primitive_desc_create"
        status = getattr(library(), f"dnnl_{function}")(ctypes.byref(found._as_parameter_), *arguments)
        if status in (abi.Status.UNIMPLEMENTED, abi.Status.INVALID_ARGUMENTS):
            return None
        check(status, function)
        return found

    def clone(self) -> Implementation:
        """The same kernel. A clone cannot advance."""
        clone = Implementation()
        clone.create("primitive_desc_clone", self)
        return clone

    def advance(self) -> bool:
        """Become oneDNN's next choice for the operation, if it has one."""
        if (status := library().dnnl_primitive_desc_next_impl(self)) == abi.Status.NO_MORE_IMPLEMENTATIONS:
            return False
        check(status, "primitive_desc_next_impl")
        return True

    @property
    def name(self) -> str:
        text = ctypes.c_char_p()
        call("primitive_desc_query", self, abi.Query.IMPLEMENTATION, 0, ctypes.byref(text))
        return (text.value or b"").decode()

    @property
    def is_reference(self) -> bool:
        """Whether this is one of oneDNN's scalar kernels, which are hundreds of times slower."""
        # These two name recurrent layers that are built from compiled GEMMs, and are fast.
        return "ref" in self.name and self.name not in ("ref", "ref+matmul")

    def descriptor(self, argument: int) -> Descriptor:
        """The layout in which the kernel takes `argument`."""
        return Descriptor.copy_of(library().dnnl_primitive_desc_query_md(self, abi.Query.ARGUMENT, argument))


class Primitive(Handle):
    """A compiled kernel. Threads may share it, each with its own memory and scratchpad."""

    kind = "primitive"

    def __init__(self, implementation: Implementation) -> None:
        super().__init__()
        self._engine = engine()
        self.needs_signal_mask = implementation.needs_signal_mask
        self.create("primitive_create", implementation)


class Invocation:
    """A primitive bound to its memory, with everything that the C call takes built in advance."""

    def __init__(self, primitive: Primitive, stream: Stream, memories: Mapping[int, Memory]) -> None:
        self._owners = primitive, stream, memories
        entries = [abi.Argument(kind, memory.address) for kind, memory in memories.items()]
        table = (abi.Argument * len(entries))(*entries)
        self.arguments = primitive._as_parameter_, stream._as_parameter_, len(memories), table

    def run(self) -> None:
        call("primitive_execute", *self.arguments)


def forget_compiled_kernels() -> None:
    """oneDNN keeps a thousand primitives, whatever their size, after their last user has gone."""
    if not library.cache_info().currsize:  # `REFERENCE` runs where it cannot be loaded.
        return
    capacity = ctypes.c_int()
    with no_fork(), _flushing:
        call("get_primitive_cache_capacity", ctypes.byref(capacity))
        call("set_primitive_cache_capacity", 0)
        call("set_primitive_cache_capacity", capacity.value)
