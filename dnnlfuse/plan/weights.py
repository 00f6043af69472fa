"""Constants as kernels read them, packed once and shared by all of a model's plans."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from dnnlfuse.errors import UnsupportedError
from dnnlfuse.graph import Array, Constant
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.mapping import release
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.attributes import Attributes
from dnnlfuse.onednn.handles import Stream
from dnnlfuse.onednn.memory import Descriptor, Memory, aligned_bytes
from dnnlfuse.onednn.primitive import Implementation, Invocation, Primitive
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Buffer


class WeightStore:
    """A buffer lives for as long as some plan uses it."""

    def __init__(self) -> None:
        self._buffers: WeakValueDictionary[Hashable, Buffer] = WeakValueDictionary()
        self.choices: dict[Hashable, Any] = {}
        """What the first plan found out about a weight, or chose for it."""
        self.bytes_made = 0

    def plain(self, constant: Constant) -> Buffer:
        """In C order. A loaded array is used where it lies."""
        return self._shared(
            constant.key, lambda: np.ascontiguousarray(constant.array()).reshape(-1).view(np.uint8)
        )

    def packed(self, constant: Constant, plain: Layout, wanted: Descriptor) -> Buffer:
        """`plain` describes the constant's C-ordered elements in the axes of `wanted`."""
        return self._shared((constant.key, plain, wanted), lambda: reordered(constant.array(), plain, wanted))

    def _shared(self, key: Hashable, make: Callable[[], Array]) -> Buffer:
        # The later stages of different plans may race here. Then both pack, and the first copy is kept.
        if (buffer := self._buffers.get(key)) is None:
            data = make()
            self.bytes_made += data.size
            buffer = self._buffers.setdefault(key, Buffer(data.size, data))
        return buffer


def reorder_between(
    source: Descriptor, result: Descriptor, attributes: Attributes | None = None
) -> Implementation:
    if found := operations.reorder(source, result, attributes or Attributes()):
        return found
    raise UnsupportedError("oneDNN cannot convert between two of its own layouts; use backend='REFERENCE'")


def reordered(array: Array, plain: Layout, wanted: Descriptor) -> Array:
    source = np.ascontiguousarray(without_denormals(array))
    implementation = reorder_between(plain.descriptor, wanted)
    scratch_descriptor = implementation.descriptor(Arg.SCRATCHPAD)
    result, scratch = aligned_bytes(wanted.size), aligned_bytes(scratch_descriptor.size)
    memories = {
        Arg.SRC: Memory(plain.descriptor, source.ctypes.data),
        Arg.DST: Memory(wanted, result.ctypes.data),
        Arg.SCRATCHPAD: Memory(scratch_descriptor, scratch.ctypes.data),
    }
    Invocation(
        Primitive(implementation), Stream(), {int(arg): memory for arg, memory in memories.items()}
    ).run()
    release(array)
    return result


def without_denormals(array: Array) -> Array:
    """Folding a dead channel's tiny scale makes them, and some CPUs multiply them a hundred times slower."""
    if array.dtype != FLOAT32:
        return array
    tiny = np.abs(array) < np.finfo(FLOAT32).tiny
    return np.where(tiny, FLOAT32.type(0), array) if tiny.any() else array
