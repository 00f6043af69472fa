"""Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import ast
import json
import math
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeVar

from dnnlfuse.reports.table import printable

_T = TypeVar("_T")

# What the library's errors call an argument, and what the command calls it.
_FLAGS = {
    "backend='REFERENCE'": "--backend REFERENCE",
    "params=": "--params",
    "outputs=": "--outputs",
    "shapes=": "--shape",
    "calib_data": "--calib",
    "calib_mode=": "--calib-mode",
    "max_error": "--max-error",
    "exclude_layers": "--exclude",
}
_KEYWORD = re.compile(rf"(?<!\S)({'|'.join(map(re.escape, _FLAGS))})(?![\w/]|\.\w)")
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_OUTPUTS = re.compile(rf"(?<=before it with )outputs=\[((?:(?:{_STRING.pattern})(?:, )?)+)\]")


class Report(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def show(report: Report, as_json: bool) -> None:
    print(strict_json(report.to_dict()) if as_json else report)


def strict_json(data: object) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(_finite(data), indent=2, allow_nan=False)


def tell(message: str) -> None:
    """One line, whatever the message holds."""
    if sys.stderr:
        print(f"dnnlfuse: {printable(message)}", file=sys.stderr)


def in_command_terms(message: str) -> str:
    def flag(match: re.Match[str]) -> str:
        has_value = message.startswith(tuple("[{'"), match.end())
        return _FLAGS[match[0]] + " " * has_value

    def repeated(match: re.Match[str]) -> str:
        names = (ast.literal_eval(name) for name in _STRING.findall(match[1]))
        return " ".join(f"--outputs {shlex.quote(name)}" for name in names)

    return _KEYWORD.sub(flag, _OUTPUTS.sub(repeated, message))


def with_progress(items: Sequence[_T], purpose: str) -> Iterable[_T]:
    """With a bar, on a terminal only."""
    if not (sys.stderr and sys.stderr.isatty()):
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, purpose, console=Console(stderr=True), transient=True)


def _finite(data: object) -> object:
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_finite, data))
    return None if isinstance(data, float) and not math.isfinite(data) else data
