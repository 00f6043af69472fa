"""Keeping signals away from the GEMM kernels of oneDNN before 3.12.

For a deep product they point the stack at a buffer on the heap. A signal's handler, even that of Ctrl-C,
would then push its frame over whatever lies before the buffer.
"""

from __future__ import annotations

import ctypes
import re
import signal
from typing import Any

from dnnlfuse.onednn import openmp
from dnnlfuse.onednn.library import version

# A recurrent layer that is built from GEMMs calls itself `ref`.
_USES_GEMM = re.compile(r"(?<!br)gemm|^ref")
_FIRST_SAFE_VERSION = (3, 12, 0)
_FAULTS = (signal.SIGILL, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV)
_HELD_BACK = sum(1 << (number - 1) for number in range(1, 32) if number not in _FAULTS)
_SignalSet = ctypes.c_uint64 * 16

_libc = ctypes.CDLL(None)


def fears_signals(kernel: str) -> bool:
    return bool(_USES_GEMM.search(kernel)) and version() < _FIRST_SAFE_VERSION


def without_signals(function: Any, *arguments: Any) -> int:
    """A signal waits for the end of the call, or goes to another thread. OpenMP's workers never take one."""
    before = _SignalSet()
    _libc.pthread_sigmask(signal.SIG_BLOCK, None, before)
    try:
        if runtime := openmp.adopted:
            runtime.parallel(_libc.sigblock, _HELD_BACK, 0, 0)
        else:
            _libc.sigblock(_HELD_BACK)
        return int(function(*arguments))
    finally:
        _libc.pthread_sigmask(signal.SIG_SETMASK, before, None)
