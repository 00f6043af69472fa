"""Tables for a terminal or a pipe, in which users' text stays text."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence

_WIDTH_OF_A_PIPE = 10_000_000


def printable(text: str) -> str:
    """With control characters escaped, so that a name cannot move the cursor or fake a row."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def shapes_text(shapes: Mapping[str, Sequence[int]]) -> str:
    """As `--shape` takes them."""
    return printable(" ".join(f"{name}={','.join(map(str, shape))}" for name, shape in shapes.items()))


def render_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Cells wrap to fit a terminal. Anywhere else a row is one line, for grep."""
    from rich import box  # Imported late: a program that prints no report should not wait for it.
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.ASCII2, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    width = shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else _WIDTH_OF_A_PIPE
    console = Console(width=width, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
