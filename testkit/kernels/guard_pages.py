"""Giving each buffer of a call its own pages, so that a kernel that strays beyond one crashes at once."""

import ctypes
import functools
import itertools
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from unittest import mock

import numpy as np

from dnnlfuse.plan import arena
from dnnlfuse.plan.arena import Arena, padded_size
from dnnlfuse.plan.steps import Buffer
from dnnlfuse.runtime.context import Context
from dnnlfuse.runtime.family import CompiledFamily
from dnnlfuse.runtime.family_context import FamilyContext, Sizes
from dnnlfuse.runtime.schedule import Schedule
from dnnlfuse.sizes import divided_up, resolved, sizes_in, varies

_GUARD = 16 * mmap.PAGESIZE
_NO_ACCESS = 0
_libc = ctypes.CDLL(None)


@contextmanager
def guarded_buffers() -> Iterator[None]:
    @functools.cache
    def own_bytes(context: Context, buffer: Buffer) -> np.ndarray:
        return (
            guarded_bytes(padded_size(buffer.size))[: buffer.size]
            if buffer.constant is None
            else buffer.constant
        )

    with (
        mock.patch.object(Context, "_bytes", own_bytes),
        mock.patch.object(Context, "run", _on_copies(Context.run)),
        mock.patch.object(FamilyContext, "run", _on_copies(FamilyContext.run)),
        _guarded_arenas(),
    ):
        yield


def _on_copies(run: Callable[..., None]) -> Callable[..., None]:
    def run_on_copies(context: object, feeds: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        copies = [*map(guarded_copy, feeds), *map(_guarded_like, outputs)]
        run(context, copies[: len(feeds)], copies[len(feeds) :])
        for original, copy in zip((*feeds, *outputs), copies, strict=True):
            if original.flags.writeable:
                original[...] = copy

    return run_on_copies


@contextmanager
def _guarded_arenas() -> Iterator[None]:
    """In a plan for any size, each buffer ends at a guard page. The arena is made anew for each size."""
    sizes_needed, resize = CompiledFamily._sizes, FamilyContext.resize

    def apart(lives: Sequence[tuple[Buffer, bool]]) -> Arena:
        offsets, end = {}, 0
        for buffer in dict(lives):
            size = padded_size(buffer.size)
            end += divided_up(size, mmap.PAGESIZE) * mmap.PAGESIZE + _GUARD
            offsets[buffer] = end - _GUARD - size
        return Arena(offsets, end)

    def guards(schedule: Schedule) -> list[int]:
        """None where the arena's own size is fixed, so that it was packed as usual."""
        places = schedule.arena.offsets
        return [start + padded_size(each.size) for each, start in places.items()] * varies(
            schedule.arena.size
        )

    def with_guards(family: CompiledFamily) -> Iterator[int]:
        family.schedule.__dict__["guards"] = guards(family.schedule)
        return itertools.chain(sizes_needed(family), sizes_in(family.schedule.guards))

    def resize_anew(context: FamilyContext, sizes: Sizes) -> None:
        if sizes is not context._sizes:
            pages = guarded_bytes(resolved(context._schedule.arena.size, sizes.values))
            for start in resolved(context._schedule.guards, sizes.values):
                _forbid(pages.ctypes.data + start)
            context._memory.arena.bytes = pages
        resize(context, sizes)

    with (
        mock.patch.object(arena, "_in_slots", apart),
        mock.patch.object(CompiledFamily, "_sizes", with_guards),
        mock.patch.object(FamilyContext, "resize", resize_anew),
    ):
        yield


def _forbid(address: int) -> None:
    assert _libc.mprotect(ctypes.c_void_p(address), _GUARD, _NO_ACCESS) == 0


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
    _forbid(pages.ctypes.data + end)
    pages[:end] = 0xFF
    return pages[end - size : end]
