"""Noticing that a parameter has changed, at a cost that does not grow with its size.

Most updates keep an array's identity and address, and many happen in C++, where no Python hook sees them.
But each goes through MXNet's engine, which counts the writes to every array. The C API does not give that
count, so it is read from memory: an NDArray starts with a pointer to its chunk, the chunk points to an
engine variable, and the variable holds the count. Where that pointer lies in the chunk is found by
experiment. If the experiment fails, or memory can be written behind the engine's back, contents are compared.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Sequence
from typing import Any

from dnnlfuse.graph import Array
from dnnlfuse.mxnet.arrays import NDArray, device_of, is_dense_on_cpu, view
from dnnlfuse.mxnet.library import c_api, check, mx, wrap

_WORD = ctypes.sizeof(ctypes.c_size_t)
_CHUNK_BYTES_SEARCHED = 256
_word_at = ctypes.c_size_t.from_address
_wait_for_writes = c_api.MXNDArrayWaitToRead
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
_lent_chunks: set[int] = set()


def patch() -> None:
    wrap(c_api, "MXNDArrayToDLPack", _note_loan)


def _note_loan(export: Any, handle: ctypes.c_void_p, *rest: Any) -> Any:
    _lent_chunks.add(_word_at(handle.value or 0).value)
    return export(handle, *rest)


class Snapshot:
    """Copies of some arrays, which can tell whether the arrays still equal them."""

    def __init__(self, arrays: Sequence[NDArray]) -> None:
        self._stamps = _Stamps(arrays)  # First, so that a write during the copying is not missed.
        self.copies: list[Array] = [array.asnumpy() for array in arrays]

    def matches(self, arrays: Sequence[NDArray]) -> bool:
        old = self._stamps
        if old.still_hold(arrays):
            return not old.uncounted or self._equal(arrays, old.uncounted)
        # A write need not be a change: MXNet repacks weights, and writes BatchNorm's statistics back.
        # It also counts a write to all of an executor's arrays as it frees it, so at each reshaping.
        new = _Stamps(arrays)
        if not self._equal(arrays, new.unlike(old)):
            return False
        self._stamps = new
        return True

    def _equal(self, arrays: Sequence[NDArray], suspects: Sequence[int]) -> bool:
        return all(_same_bits(arrays[index], self.copies[index]) for index in suspects)


class _Stamps:
    """For each array, which chunk it has and how often that was written."""

    def __init__(self, arrays: Sequence[NDArray]) -> None:
        self._handles = [array.handle for array in arrays]
        self._alive = [(array, _alias(array)) for array in arrays]  # What the cells point into.
        self._cells: list[ctypes.c_size_t] = []
        self.uncounted: list[int] = []
        for index, array in enumerate(arrays):
            counter = _counter(array)
            if counter is None:
                self.uncounted.append(index)
            self._cells += _word_at(array.handle.value), ctypes.c_size_t() if counter is None else counter
        self._values = self._read()

    def still_hold(self, arrays: Sequence[NDArray]) -> bool:
        return [array.handle for array in arrays] == self._handles and self._read() == self._values

    def unlike(self, other: _Stamps) -> list[int]:
        return [
            index
            for index, handle in enumerate(self._handles)
            if handle is not other._handles[index]
            or self._values[2 * index : 2 * index + 2] != other._values[2 * index : 2 * index + 2]
            or index in self.uncounted
        ]

    def _read(self) -> list[int]:
        if any(map(_wait_for_writes, self._handles)):  # A write is counted when it completes.
            check(-1)
        return [cell.value for cell in self._cells]


def _alias(array: NDArray) -> NDArray:
    """Holds on to the chunk, even if C++ gives the array another."""
    handle = ctypes.c_void_p()
    check(c_api.MXNDArrayDetach(array.handle, ctypes.byref(handle)))
    return mx.nd.NDArray(handle)


def _counter(array: NDArray) -> ctypes.c_size_t | None:
    offset, chunk = _variable_offset(), _word_at(array.handle.value).value
    if offset is None or not chunk or chunk in _lent_chunks or device_of(array).device_type == "cpu_shared":
        return None
    is_borrowed = ctypes.c_bool.from_address(chunk + offset + _WORD).value  # The chunk's next field.
    return None if is_borrowed else _word_at(_word_at(chunk + offset).value + _WORD)


@functools.cache
def _variable_offset() -> int | None:
    """The one place in a chunk that leads to a number which rises by one with each write."""
    array = mx.nd.zeros(1, mx.cpu())
    array.wait_to_read()
    chunk = _peek(array.handle.value)
    cells = {offset: _peek(chunk + offset) + _WORD for offset in range(0, _CHUNK_BYTES_SEARCHED, _WORD)}
    for writes in (1, 3, 2):
        before = {offset: _peek(cell) for offset, cell in cells.items()}
        for _ in range(writes):
            check(c_api.MXNDArrayWaitToWrite(array.handle))
        cells = {offset: cell for offset, cell in cells.items() if _peek(cell) == before[offset] + writes}
    return next(iter(cells)) if len(cells) == 1 else None


def _peek(address: int) -> int:
    """The word at an address, or 0 if nothing is there: the kernel refuses to copy where we would crash."""
    reader, writer = os.pipe()
    try:
        os.write(writer, (ctypes.c_char * _WORD).from_address(address))
        return int.from_bytes(os.read(reader, _WORD), sys.byteorder)
    except (OSError, OverflowError):
        return 0
    finally:
        os.close(reader)
        os.close(writer)


def _same_bits(array: NDArray, copy: Array) -> bool:
    """Unlike `==`, this takes NaN for itself, and allocates nothing."""
    if not is_dense_on_cpu(array):
        return False
    now = view(array)
    is_alike = now.shape == copy.shape and now.dtype == copy.dtype
    return is_alike and not _memcmp(now.ctypes.data, copy.ctypes.data, copy.nbytes)
