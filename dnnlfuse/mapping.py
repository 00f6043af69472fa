"""Keeping large tensors in a mapped file, where they are resident only while they are read.

A mapping of the user's own file would change with it, and raise SIGBUS once it was cut short. So tensors are
copied to a *snapshot*: a temporary file with no name, which nobody else can open.
"""

from __future__ import annotations

import ctypes
import io
import mmap
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

SMALLEST_MAPPED = 2**16
"""A tensor of fewer bytes stays in ordinary memory."""
KEPT_IN_MEMORY = 2**22
"""So do a model's first tensors, up to this many bytes, so that a small model needs no file."""

# Python's own mmap holds a file descriptor for as long as each mapping lives.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
_libc.mmap.restype = ctypes.c_ssize_t
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_MAP_FAILED = -1


class Snapshot:
    """Makes aligned copies, only to be read. They outlive it, and each is unmapped with its last view.

    Where no temporary file can be written, the copies are in ordinary memory.
    """

    def __init__(self) -> None:
        self._file: io.FileIO | None = None
        self._bytes_seen = 0
        self._has_failed = False

    def __enter__(self) -> Snapshot:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def read(self, stream: BinaryIO, size: int) -> NDArray[np.uint8]:
        """The stream's next bytes."""
        start = stream.tell()
        mapped = self._mapped(size, lambda file, done: _send(stream, start + done, size - done, file))
        stream.seek(start if mapped is None else start + size)
        if mapped is not None:
            return mapped
        if len(content := stream.read(size)) < size:
            raise ValueError(f"it is truncated: {size} bytes are due at offset {start}")
        return np.frombuffer(content, np.uint8)

    def copy(self, array: NDArray[Any]) -> NDArray[Any]:
        """In C order, and in the machine's byte order."""
        if not (array.flags.c_contiguous and array.dtype.isnative):
            return array.astype(array.dtype.newbyteorder("="), order="C")
        content = array.reshape(-1).view(np.uint8)
        mapped = self._mapped(array.nbytes, lambda file, done: file.write(content[done:].data))
        return array.copy() if mapped is None else mapped.view(array.dtype).reshape(array.shape)

    def _mapped(self, size: int, write: Callable[[io.FileIO, int], int]) -> NDArray[np.uint8] | None:
        """`write` appends some of the bytes that follow those already done, and says how many."""
        if size < SMALLEST_MAPPED or self._has_failed:
            return None
        self._bytes_seen += size
        if self._bytes_seen <= KEPT_IN_MEMORY:
            return None
        with suppress(OSError):
            self._file = self._file or _temporary_file()
            start = self._file.tell()
            _append(self._file, size, write)
            # To the next page, and one more for a kernel that loads a whole vector at the tensor's end.
            padding = bytes(-size % mmap.PAGESIZE + mmap.PAGESIZE)
            _append(self._file, len(padding), lambda file, done: file.write(padding[done:]))
            return np.asarray(_Mapping(self._file, start, size + len(padding)))[:size]
        self._has_failed = True
        return None


def release(array: NDArray[Any]) -> None:
    """Drop the resident pages of the tensor that `array` views, if it lies in a snapshot.

    Its values stay, and other threads may go on reading it: a page comes back when it is next read.
    """
    owner: object = array
    while owner is not None and not isinstance(owner, _Mapping):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if owner is not None:
        owner.release()


def release_all() -> None:
    """Drop the resident pages of every snapshot in the process."""
    for reference in _live.valuerefs():  # A list, so other threads may load meanwhile.
        if mapping := reference():
            mapping.release()


class _Mapping:
    """One tensor's pages. NumPy makes this the base of every view of them."""

    def __init__(self, file: io.FileIO, offset: int, size: int) -> None:
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), offset)
        if address == _MAP_FAILED:
            raise OSError(ctypes.get_errno(), "mmap failed")
        # Not at exit, when a daemon thread may still be reading.
        weakref.finalize(self, _libc.munmap, address, size).atexit = False
        self._address, self._size = address, size
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, True)}
        _live[address] = self

    def release(self) -> None:
        _libc.madvise(self._address, self._size, mmap.MADV_DONTNEED)


_live: weakref.WeakValueDictionary[int, _Mapping] = weakref.WeakValueDictionary()


def _temporary_file() -> io.FileIO:
    import tempfile  # It is slow to import, and small models do without.

    return tempfile.TemporaryFile(buffering=0, prefix="dnnlfuse-")


def _append(file: io.FileIO, size: int, write: Callable[[io.FileIO, int], int]) -> None:
    done = 0
    while done < size:
        if not (count := write(file, done)):
            raise OSError("the source ended early")
        done += count


def _send(source: BinaryIO, offset: int, size: int, target: io.FileIO) -> int:
    """From a file, the kernel copies, and the bytes never enter this process."""
    if isinstance(source, io.BytesIO):
        return target.write(memoryview(source.getvalue())[offset : offset + size])
    return os.sendfile(target.fileno(), source.fileno(), offset, size)
