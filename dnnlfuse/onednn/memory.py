"""Memory descriptors, and memory objects over buffers that the caller owns."""

from __future__ import annotations

import contextlib
import mmap

import numpy as np
from numpy.typing import NDArray

from dnnlfuse.onednn import abi
from dnnlfuse.onednn.handles import Handle, engine
from dnnlfuse.onednn.library import library
from dnnlfuse.onednn.problem import TensorSpec

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """Uninitialised bytes that start on a cache line, with slack for kernels that read whole vectors."""
    if size >= _HUGE_PAGE:
        return _on_huge_pages(size)
    raw = np.empty(size + 2 * ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


def _on_huge_pages(size: int) -> NDArray[np.uint8]:
    """They are quicker to touch first, and to stream through. The tail stays on small pages."""
    try:
        pages = mmap.mmap(-1, size + _HUGE_PAGE + ALIGNMENT, mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot allocate {size} bytes") from error
    raw = np.frombuffer(pages, np.uint8)
    start = -raw.ctypes.data % _HUGE_PAGE
    with contextlib.suppress(OSError):  # The kernel may have none.
        pages.madvise(mmap.MADV_HUGEPAGE, start, size - size % _HUGE_PAGE)
    return raw[start : start + size]


class Descriptor(Handle):
    """A tensor's shape, element type and layout."""

    kind = "memory_desc"
    spec = TensorSpec()
    """What it was made from. One that a primitive chose has none."""

    @classmethod
    def of(cls, spec: TensorSpec) -> Descriptor:
        tensor = len(spec.shape), abi.Dims(*spec.shape), abi.DATA_TYPES[spec.data_type]
        if spec.strides is None:
            descriptor = cls._made("create_with_tag", *tensor, spec.tag)
        else:
            descriptor = cls._made("create_with_strides", *tensor, abi.Dims(*spec.strides))
        descriptor.spec = spec
        return descriptor

    @classmethod
    def copy_of(cls, borrowed: int) -> Descriptor:
        return cls._made("clone", borrowed)

    @classmethod
    def _made(cls, how: str, *arguments: object) -> Descriptor:
        descriptor = cls()
        descriptor.create(f"memory_desc_{how}", *arguments)
        return descriptor

    @property
    def size(self) -> int:
        """In bytes, with any padding."""
        return int(library().dnnl_memory_desc_get_size(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Descriptor) and bool(library().dnnl_memory_desc_equal(self, other))

    def __hash__(self) -> int:
        return self.size


class Memory(Handle):
    """A descriptor bound to an address. The caller keeps the bytes alive."""

    kind = "memory"

    def __init__(self, descriptor: Descriptor, address: int | None) -> None:
        super().__init__()
        self._engine = engine()
        self.create("memory_create", descriptor, self._engine, address)
