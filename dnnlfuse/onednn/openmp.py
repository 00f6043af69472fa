"""The OpenMP runtime that the kernels really call, and keeping it usable in a forked child.

GNU's runtime keeps a pool of workers for each calling thread. A child inherits the pool without its workers,
and would wait for them for ever. So the pool is stopped before each fork, whichever library had started it.
"""

from __future__ import annotations

import ctypes
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from dnnlfuse.errors import UnsupportedError

_GNU_FILE_NAME = "libgomp.so.1"
_LLVM_ENTRY = "__kmpc_fork_call"
_SOFT_PAUSE = 1
_FORKED_WITHOUT_EXEC = 0x40

_global_scope = ctypes.CDLL(None)
_Semaphore = ctypes.c_int64 * 4


class _SymbolInfo(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


class Runtime:
    """Its settings belong to the calling thread."""

    def __init__(self, scope: ctypes.CDLL) -> None:
        self._scope = scope
        home = _home_of(scope.omp_get_thread_num)
        self.path, self.base = os.fsdecode(home.file), int(home.base)
        self.is_gnu = self._own(_LLVM_ENTRY) is None
        self.parallel = self._own("GOMP_parallel")
        self._pause = self._own("omp_pause_resource_all")
        self.get_threads, self.set_threads = self._quick("get_max_threads"), self._quick("set_num_threads")
        self.get_dynamic, self.set_dynamic = self._quick("get_dynamic"), self._quick("set_dynamic")
        self.active_levels = self._quick("get_max_active_levels")
        self.in_parallel, self.count_cpus = self._quick("in_parallel"), self._quick("get_num_procs")

    @classmethod
    def within(cls, scope: ctypes.CDLL) -> Runtime | None:
        with suppress(AttributeError):
            return cls(scope)
        return None

    def count_team(self) -> int:
        """How many threads a parallel region gets now. Each of them raises a semaphore."""
        semaphore, count = _Semaphore(), ctypes.c_int()
        _global_scope.sem_init(semaphore, 0, 0)
        self.parallel(_global_scope.sem_post, semaphore, 0, 0)
        _global_scope.sem_getvalue(semaphore, ctypes.byref(count))
        return count.value

    def stop_pool(self) -> bool:
        """Whether it could. The workers start again on demand. libgomp has this from GCC 9 on."""
        return not self.has_lost_pool() and self._pause is not None and self._pause(_SOFT_PAUSE) == 0

    def has_lost_pool(self) -> bool:
        """Whether the calling thread came through a fork with a pool that nobody had stopped."""
        return self.base in _lost_pools and threading.get_native_id() == os.getpid()

    def _own(self, name: str) -> Any:
        """None rather than the function of another runtime."""
        function = getattr(self._scope, name, None)
        return function if function and _home_of(function).base == self.base else None

    def _quick(self, name: str) -> Any:
        """It keeps the GIL, which would take far longer to win back than the function does to run."""
        return ctypes.cast(getattr(self._scope, f"omp_{name}"), ctypes.PYFUNCTYPE(ctypes.c_int))


def adopt(library: ctypes.CDLL, path: Path) -> None:
    """Note the runtime of a library that has just loaded: the global scope's goes before its own."""
    global adopted
    own, foreign = Runtime.within(library), Runtime.within(_global_scope)
    # Where the foreign one cannot start this library's teams, it still numbers their threads, all as 0.
    if own and foreign and not (foreign.parallel and (not foreign.is_gnu or _calls_gnu(own, path))):
        raise UnsupportedError(
            f"{path} would mix two OpenMP runtimes, {foreign.path} and {own.path}, and give wrong answers. "
            "Name the second in LD_PRELOAD, or use backend='REFERENCE'."
        )
    if not (adopted := foreign or own):
        raise UnsupportedError(
            f"{path} hides its OpenMP runtime, so its threads cannot be counted. "
            "Use a build that links one dynamically, or backend='REFERENCE'."
        )


def _calls_gnu(own: Runtime, path: Path) -> bool:
    """LLVM's runtime also serves code that GCC compiled."""
    return own.is_gnu or _LLVM_ENTRY.encode() not in path.read_bytes()


def _home_of(function: Any) -> _SymbolInfo:
    info = _SymbolInfo()
    _global_scope.dladdr(function, ctypes.byref(info))
    return info


def _gnu_runtimes() -> list[Runtime]:
    """Those already loaded that our kernels call, or may come to. LLVM's sees to forks itself."""
    found = [adopted, Runtime.within(_global_scope)]
    with suppress(OSError):
        found.append(Runtime.within(ctypes.CDLL(_GNU_FILE_NAME, mode=os.RTLD_NOLOAD)))
    return list({runtime.base: runtime for runtime in found if runtime and runtime.is_gnu}.values())


def _is_inherited(runtime: Runtime) -> bool:
    """Whether it was already loaded in the process that this one was forked from."""
    with suppress(OSError):
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if flags & _FORKED_WITHOUT_EXEC:
            mappings = Path(f"/proc/{os.getppid()}/maps").read_bytes().splitlines()
            return any(line.startswith(b"%x-" % runtime.base) and b"gomp" in line for line in mappings)
    return False


def _before_fork() -> None:
    _forking.unstopped = {runtime.base for runtime in _gnu_runtimes() if not runtime.stop_pool()}


def _in_child() -> None:
    global _lost_pools
    _lost_pools = _forking.unstopped


adopted: Runtime | None = None
"""That of libdnnl, once that is loaded, and if it was built for OpenMP."""

_forking = threading.local()
# If this module is first imported after a fork, the hook below was not there to stop anything.
_lost_pools = {runtime.base for runtime in _gnu_runtimes() if _is_inherited(runtime)}

os.register_at_fork(before=_before_fork, after_in_child=_in_child)
