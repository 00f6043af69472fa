"""Finding a checkpoint's two files from what the user names."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dnnlfuse.errors import FormatError, InputError, some_of, warn
from dnnlfuse.formats.folders import File, only
from dnnlfuse.formats.mxnet.params_file import CONTAINER_MAGIC
from dnnlfuse.formats.mxnet.symbol_file import parse_symbol

_SYMBOL_SUFFIX = "-symbol.json"
# What browsers and file managers add to the name of a second copy.
_COPY_MARK = r"(?P<copy> ?\([0-9]+\)| (?:- )?copy(?: [0-9]+| \([0-9]+\))?| \((?:another )?copy\))?"
_PARAMS_NAME = re.compile(
    rf"(?P<stem>(?P<prefix>.*?)(?:-(?P<epoch>[0-9]{{1,18}}))?){_COPY_MARK}\.params", re.DOTALL | re.IGNORECASE
)
_SYMBOL_NAME = re.compile(rf"(?P<prefix>.*?)(?:(?:-symbol)?{_COPY_MARK}\.json)?", re.DOTALL | re.IGNORECASE)


class _Saved(NamedTuple):
    """A parameter file. Of two with one prefix, the greater is the one to load."""

    epoch: int
    matches_copy: bool
    """Whether it has the symbol file's copy mark, or none as that has none."""
    name: str
    prefix: str
    file: File


def completions(path: Path) -> list[Path]:
    """The files that `net` or `net-0003` may stand for."""
    return [
        Path(f"{path}{suffix}") for suffix in (_SYMBOL_SUFFIX, ".params", _SYMBOL_SUFFIX.upper(), ".PARAMS")
    ]


def is_params(file: File) -> bool:
    return file.name.lower().endswith((".params", ".npz")) or file.head.startswith(CONTAINER_MAGIC)


def symbols_among(files: Iterable[File]) -> list[File]:
    """Those with the usual name or, failing that, the JSON files that hold a graph."""
    documents = [file for file in files if file.name.lower().endswith(".json")]
    usual = list(filter(_has_usual_name, documents))
    return usual or list(filter(_holds_a_graph, documents))


def symbol_for(params: File) -> File:
    prefix = match["prefix"] if (match := _PARAMS_NAME.fullmatch(params.name)) else None
    neighbours = list(params.neighbours())
    namesakes = [file for file in neighbours if _has_usual_name(file) and _prefix(file) == prefix]
    way_out = "pass the symbol file first, and the parameters as params="
    if not (symbols := namesakes or symbols_among(neighbours)):
        raise InputError(f"{params} holds parameters, and no symbol file lies beside it; {way_out}")
    return only(symbols, params.path.parent, f"symbol file that may go with {params.name}", way_out)


def params_for(symbol: File) -> File | None:
    """The newest epoch of the symbol's own prefix or, failing that, of the one that no symbol claims."""
    neighbours = list(symbol.neighbours())
    documents = [symbol, *(file for file in neighbours if file.name.lower().endswith(".json"))]
    prefixes = set(map(_prefix, documents))
    saved = sorted(_saved_among(neighbours, prefixes, _name_parts(symbol)["copy"]), key=lambda each: each[:3])
    newest = {each.prefix: each for each in saved}
    if not (chosen := newest.get(_prefix(symbol))):
        if not (unclaimed := {each.file: each for each in newest.values() if each.prefix not in prefixes}):
            return None
        what = f"parameter file that may go with {symbol.name}"
        way_out = "choose one with params=, or none with params={}"
        chosen = unclaimed[only([*unclaimed], symbol.path.parent, what, way_out)]
    if rivals := _rivals(chosen, saved, neighbours, prefixes):
        warn(f"{chosen.file} is loaded, and not {some_of(rivals)}, which may be newer; choose with params=.")
    return chosen.file


def _has_usual_name(symbol: File) -> bool:
    return symbol.name.lower().endswith(_SYMBOL_SUFFIX)


def _name_parts(symbol: File) -> re.Match[str]:
    match = _SYMBOL_NAME.fullmatch(symbol.name)
    assert match
    return match


def _prefix(symbol: File) -> str:
    return _name_parts(symbol)["prefix"]


def _saved_among(files: Iterable[File], prefixes: Collection[str], copy: str | None) -> Iterator[_Saved]:
    """In `resnet-50.params` the number is no epoch if `resnet-50` is among `prefixes`."""
    for file in files:
        if match := _PARAMS_NAME.fullmatch(file.name):
            stems = [
                stem for stem in (match["stem"] + (match["copy"] or ""), match["stem"]) if stem in prefixes
            ]
            prefix, epoch = (stems[0], None) if stems else match.group("prefix", "epoch")
            yield _Saved(int(epoch or -1), match["copy"] == copy, file.name, prefix, file)


def _rivals(
    chosen: _Saved, saved: Iterable[_Saved], files: Iterable[File], prefixes: Collection[str]
) -> list[str]:
    """Files that are named like the chosen one, and are not plainly older or another model's."""
    older = {each.name for each in saved if each.prefix == chosen.prefix and 0 <= each.epoch < chosen.epoch}
    longer = tuple(prefix for prefix in prefixes if len(prefix) > len(chosen.prefix))
    alike = re.compile(rf"{re.escape(chosen.prefix)}(?=[-_. ]).*\.params", re.DOTALL | re.IGNORECASE)
    names = (file.name for file in files if alike.match(file.name) and not file.name.startswith(longer))
    return [name for name in names if name != chosen.name and name not in older]


def _holds_a_graph(file: File) -> bool:
    with suppress(FormatError):
        return bool(parse_symbol(file.read(), str(file)))
    return False
