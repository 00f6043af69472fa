"""Lists of C calls that run without Python between them."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import fill

Call = tuple[Any, tuple[Any, ...]]
"""A function and its arguments."""

_FIELDS = ("function", "first", "second", "count", "last")


def joined(calls: Sequence[Call], run_calls: Microkernel) -> Call:
    """One call that makes them all. The caller keeps their arguments alive."""
    table = (run_calls.arguments * (len(calls) + 1))()
    for entry, (function, arguments) in zip(table, calls, strict=False):
        words = dict(zip(_FIELDS, map(_word, (function, *arguments)), strict=False))
        fill(entry, dict.fromkeys(_FIELDS, 0) | words)  # A microkernel takes one argument alone.
    return run_calls.function, (table,)


def _word(argument: Any) -> int | None:
    if isinstance(argument, int):
        return argument
    if isinstance(argument, ctypes.Array):
        return ctypes.addressof(argument)
    return ctypes.cast(argument, ctypes.c_void_p).value
