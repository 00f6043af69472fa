"""How much memory this process could ever have, so that more is refused before it is asked for."""

from __future__ import annotations

import functools
import os
import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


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


def _cgroup_limits() -> Iterator[int]:
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):  # Versions 2 and 1.
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = PurePosixPath(group.lstrip("/"))
            texts = (_text(_CGROUPS / controllers / folder / name) for folder in (own, *own.parents))
            yield from (int(text) for text in texts if text.isdecimal())


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _amount(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB" if size < 2**60 else f"over 2^{size.bit_length() - 1} bytes"
