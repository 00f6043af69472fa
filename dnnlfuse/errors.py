"""The errors that dnnlfuse raises on purpose."""

import difflib
from collections.abc import Iterable, Sequence

_NAMES_SHOWN = 8


class Error(Exception):
    """Base of every error that dnnlfuse raises on purpose."""


class FormatError(Error):
    """A file is damaged, or is not the kind of file that it was taken for."""


class UnsupportedError(Error):
    """A model is valid, but dnnlfuse cannot run it."""


class InputError(Error, ValueError):
    """A feed or an argument is wrong."""


def some_of(names: Sequence[str]) -> str:
    """A list that stays short enough for a message."""
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more or "none"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no known name is close."""
    close = difflib.get_close_matches(name, list(dict.fromkeys(known)), n=3)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
