"""Letting other threads' calls go on while one thread plans.

Planning is Python, and holds the interpreter's lock. A call gives that lock up for each run of kernels, and
by default would then wait 5 ms to get it back.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_BRIEF_SECONDS = 50e-6

_lock = threading.RLock()
_planners = 0
_usual = sys.getswitchinterval()


@contextmanager
def making_way() -> Iterator[None]:
    global _planners, _usual
    with _lock:
        if not _planners:
            _usual = sys.getswitchinterval()
            sys.setswitchinterval(min(_usual, _BRIEF_SECONDS))
        _planners += 1
    try:
        yield
    finally:
        with _lock:
            _planners -= 1
            if not _planners:
                sys.setswitchinterval(_usual + 1e-9)  # It is rounded down to microseconds.
