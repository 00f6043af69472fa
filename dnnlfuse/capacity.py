"""How much memory and how many CPUs this process can have, inside a container too."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_THREADS = Path("/proc/self/task")
_CPUS = Path("/sys/devices/system/cpu")
_SHARE_OF_TIME_RELEASING = 0.01

_next_release = 0.0


def require_memory(size: int, what: str) -> None:
    """Raises MemoryError, to which the caller adds the name of the file or node."""
    if size > (limit := memory_limit()):
        raise MemoryError(f"{what} needs {_amount(size)} of memory, and this machine allows {_amount(limit)}")


@functools.cache
def memory_limit() -> int:
    """The least of the machine's memory, its cgroups' limits and `ulimit -v`, in bytes."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    return min(limit for limit in (physical, address_space, *_cgroup_limits()) if limit > 0)


def usable_cpus(allowed: int | None = None) -> int:
    """Those that the process may run on, or fewer if a cgroup's quota pays for fewer."""
    if allowed is None:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = (
        _text(f / "cpu.max") or f"{_text(f / 'cpu.cfs_quota_us')} {_text(f / 'cpu.cfs_period_us')}"
        for f in _cgroups("cpu")
    )
    matches = (re.fullmatch(r"(\d+) ([1-9]\d*)", quota) for quota in quotas)
    return max(1, min([allowed, *(round(int(match[1]) / int(match[2])) for match in matches if match)]))


def one_cpu_per_core() -> list[int]:
    """Among those that any of the process's threads may run on. OpenMP may have bound each to its own."""
    allowed = set(os.sched_getaffinity(0))
    for thread in _THREADS.glob("*"):
        with suppress(OSError):  # It has ended.
            allowed |= os.sched_getaffinity(int(thread.name))
    cores = {_text(_CPUS / f"cpu{cpu}/topology/thread_siblings_list") or cpu: cpu for cpu in sorted(allowed)}
    return list(cores.values())


def _cgroup_limits() -> Iterator[int]:
    texts = (_text(f / "memory.max") or _text(f / "memory.limit_in_bytes") for f in _cgroups("memory"))
    return (int(text) for text in texts if text.isdecimal())


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of the process's own group and of those above it, in versions 1 and 2."""
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        own = PurePosixPath(group.lstrip("/"))
        for root in _hierarchies(controller, controllers):
            yield from (root / folder for folder in (own, *own.parents))


def _hierarchies(controller: str, listed: str) -> list[Path]:
    """Version 1 names a folder after some or all of its controllers, in any order."""
    if not listed:
        return [_CGROUPS]
    if controller not in listed.split(","):
        return []
    return [folder for folder in _CGROUPS.glob("*") if controller in folder.name.split(",")]


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _amount(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB" if size < 2**60 else f"over 2^{size.bit_length() - 1} bytes"


class _HeapInfo(ctypes.Structure):
    """glibc's `mallinfo`, which every release has. Its counts wrap around."""

    _fields_ = (
        ("before", ctypes.c_uint32 * 4),
        ("mapped", ctypes.c_uint32),
        ("between", ctypes.c_uint32 * 2),
        ("used", ctypes.c_uint32),
        ("after", ctypes.c_uint32 * 2),
    )


def heap_bytes(since: int = 0) -> int:
    """How much more C's allocator has handed out than at an earlier reading. Without glibc, 0."""
    if not (read := _mallinfo()):
        return 0
    info = read()
    return ctypes.c_int32(info.mapped + info.used - since).value


@functools.cache
def _mallinfo() -> Callable[[], _HeapInfo] | None:
    if function := getattr(ctypes.CDLL(None), "mallinfo", None):
        function.restype = _HeapInfo
    return function


def release_free_memory(at_once: bool = False) -> None:
    """Return to the system what glibc would keep for later.

    This walks the whole process's heap, under its locks. So where that is slow, it is done seldom,
    unless it is asked for `at_once`.
    """
    global _next_release
    if ((start := time.monotonic()) >= _next_release or at_once) and (trim := _malloc_trim()):
        trim(0)
        _next_release = start + (time.monotonic() - start) / _SHARE_OF_TIME_RELEASING


def _malloc_trim() -> Callable[[int], int] | None:
    return getattr(ctypes.CDLL(None), "malloc_trim", None)
