"""Lists of C calls that run without Python between them."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

Call = tuple[Any, tuple[Any, ...]]
"""A function and its arguments."""

_WORDS = 5  # The function and four arguments: `Call` in calls.c.


def call_list(calls: Sequence[Call]) -> Any:
    """The caller keeps the arguments alive."""
    table = (ctypes.c_void_p * (_WORDS * (len(calls) + 1)))()
    for index, (function, arguments) in enumerate(calls):
        for position, word in enumerate((function, *arguments), index * _WORDS):
            table[position] = _word(word)
    return table


def _word(argument: Any) -> int | None:
    if isinstance(argument, int):
        return argument
    return (
        ctypes.addressof(argument)
        if isinstance(argument, ctypes.Array)
        else ctypes.cast(argument, ctypes.c_void_p).value
    )
