"""Keeping signals away from a kernel that points the stack at the heap: see `faults`."""

from __future__ import annotations

import ctypes
import signal
from typing import Any

from dnnlfuse.onednn import openmp

_SYNCHRONOUS = (signal.SIGILL, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV)
_HELD_BACK = sum(1 << (number - 1) for number in range(1, 32) if number not in _SYNCHRONOUS)
_SignalSet = ctypes.c_uint64 * 16

_libc = ctypes.CDLL(None)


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
