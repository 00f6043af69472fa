"""The errors that dnnlfuse raises on purpose, and its warnings."""

import difflib
import inspect
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_NAMES_SHOWN = 8


class Error(Exception):
    """Base of every error that dnnlfuse raises on purpose."""


class FormatError(Error):
    """A file is damaged, or is not the kind of file that it was taken for."""


class UnsupportedError(Error):
    """A model is valid, but dnnlfuse cannot run it."""


class InputError(Error, ValueError):
    """A feed or an argument is wrong."""


@contextmanager
def within_memory(work: str, way_out: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        cause = f": {error}" if str(error) else ""
        raise InputError(f"{work} ran out of memory{cause}. {way_out}.") from error


def warn(message: str) -> None:
    """Points at the program's own line, which lies a varying number of frames away."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("dnnlfuse", "mxnet"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def some_of(names: Sequence[str]) -> str:
    """A list that stays short enough for a message."""
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more or "none"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no known name is close."""
    close = difflib.get_close_matches(name, list(dict.fromkeys(known)), n=3)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
