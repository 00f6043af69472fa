"""The tables in docs/ that are generated from the code. `make docs` rewrites them, and a test checks them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from dnnlfuse.backends import SWITCHES
from dnnlfuse.formats.mxnet.operators import TRANSLATORS
from dnnlfuse.formats.onnx.operators import TRANSLATORS as ONNX_TRANSLATORS
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.onednn.faults import FAULTS
from testkit.graphs.eltwise import sample_parameters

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


def _faults() -> str:
    rows = [
        (f"`{fault.name}`", fault.reason, fault.reproducer.isa.name, ".".join(map(str, fault.fixed_in or ())))
        for fault in FAULTS
    ]
    return _table(["Row", "Fault", "Reproducer runs on", "Shed from"], rows)


def _mxnet_operators() -> str:
    """A row for each module of translations."""
    families = defaultdict(list)
    for name in sorted(TRANSLATORS, key=lambda name: name.lstrip("_").lower()):
        function = TRANSLATORS[name].function
        families[getattr(function, "func", function).__module__.rpartition(".")[2]].append(name)
    rows = [
        (
            family.replace("_", " ").capitalize(),
            _code(name for name in names if not name.startswith("_np")),
            _code(name for name in names if name.startswith("_np")),
        )
        for family, names in sorted(families.items())
    ]
    return _table(["Family", "Operators", "NumPy forms"], rows)


def _onnx_operators() -> str:
    names = defaultdict(list)
    for spelling in sorted(ONNX_TRANSLATORS):
        domain, _, name = spelling.rpartition(":")
        names[domain or "ai.onnx"].append(name)
    return _table(["Domain", "Operators"], [(f"`{domain}`", _code(each)) for domain, each in names.items()])


TABLES: dict[str, Callable[[], str]] = {
    "onnx_operators": _onnx_operators,
    "mxnet_operators": _mxnet_operators,
    "eltwise": _eltwise,
    "faults": _faults,
    "switches": _switches,
}


def regenerated(page: str) -> str:
    pattern = r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(pattern, lambda match: match[1] + TABLES[match[2]]() + match[3], page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(regenerated(path.read_text()))
