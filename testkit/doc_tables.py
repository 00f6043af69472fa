"""The tables in docs/ that are generated from the code. `make docs` rewrites them, and a test checks them."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dnnlfuse.backends import SWITCHES
from dnnlfuse.graph.eltwise import ELTWISE
from testkit.eltwise import sample_parameters

DOCS = Path(__file__).resolve().parents[1] / "docs"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, ["---"] * len(headings), *rows])


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _eltwise() -> str:
    rows = [
        (
            row.name,
            ", then ".join(stage.algorithm for stage in row.stages(sample_parameters(row))),
            _code(row.mxnet.split()),
        )
        for row in ELTWISE.values()
        if row.onednn
    ]
    return _table(["Function", "oneDNN algorithm", "MXNet spellings"], rows)


def _switches() -> str:
    rows = [(f"`{name}`", head, link.replace("*", "anything")) for name, (head, link) in SWITCHES.items()]
    return _table(["Switch", "Keeps this", "apart from this"], rows)


TABLES: dict[str, Callable[[], str]] = {"eltwise": _eltwise, "switches": _switches}


def regenerated(page: str) -> str:
    pattern = r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda match: match[1] + TABLES[match[2]]() + match[3], page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(regenerated(path.read_text()))
