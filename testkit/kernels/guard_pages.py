"""Giving each buffer of a call its own pages, so that a kernel that strays beyond one crashes at once."""

import ctypes
import functools
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from unittest import mock

import numpy as np

from dnnlfuse.plan.arena import padded_size
from dnnlfuse.plan.steps import Buffer
from dnnlfuse.runtime.context import Context

_GUARD = 16 * mmap.PAGESIZE
_NO_ACCESS = 0
_libc = ctypes.CDLL(None)


@contextmanager
def guarded_buffers() -> Iterator[None]:
    run = Context.run

    @functools.cache
    def own_bytes(context: Context, buffer: Buffer) -> np.ndarray:
        return (
            guarded_bytes(padded_size(buffer.size))[: buffer.size]
            if buffer.constant is None
            else buffer.constant
        )

    def run_on_copies(context: Context, feeds: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        originals = (*feeds, *outputs)
        copies = [*map(guarded_copy, feeds), *map(_guarded_like, outputs)]
        run(context, copies[: len(feeds)], copies[len(feeds) :])
        for original, copy in zip(originals, copies, strict=True):
            original[...] = copy

    with mock.patch.object(Context, "_bytes", own_bytes), mock.patch.object(Context, "run", run_on_copies):
        yield


def guarded_copy(array: np.ndarray) -> np.ndarray:
    copy = _guarded_like(array)
    copy[...] = array
    return copy


def _guarded_like(array: np.ndarray) -> np.ndarray:
    return guarded_bytes(array.nbytes).view(array.dtype).reshape(array.shape)


def guarded_bytes(size: int) -> np.ndarray:
    """Bytes that end where a guard page starts. Until they are written, they read as NaN."""
    end = size + -size % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, end + _GUARD, mmap.MAP_PRIVATE), np.uint8)
    assert _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + end), _GUARD, _NO_ACCESS) == 0
    pages[:end] = 0xFF
    return pages[end - size : end]
