"""Finding a checkpoint's two files from what the user names."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from contextlib import suppress
from operator import itemgetter
from pathlib import Path

from dnnlfuse.errors import FormatError, InputError
from dnnlfuse.formats.folders import File, only
from dnnlfuse.formats.mxnet.params_file import CONTAINER_MAGIC
from dnnlfuse.formats.mxnet.symbol_file import parse_symbol

_SYMBOL_SUFFIX = "-symbol.json"
_PARAMS_NAME = re.compile(r"(?P<prefix>.*?)(?:-(?P<epoch>[0-9]{1,18}))?\.params", re.DOTALL)


def completions(path: Path) -> list[Path]:
    """The files that `net` or `net-0003` may stand for."""
    return [Path(f"{path}{suffix}") for suffix in (_SYMBOL_SUFFIX, ".params")]


def is_params(file: File) -> bool:
    return file.name.endswith((".params", ".npz")) or file.content.startswith(CONTAINER_MAGIC)


def symbols_among(files: Iterable[File]) -> list[File]:
    """Those with the usual name or, failing that, the JSON files that hold a graph."""
    documents = [file for file in files if file.name.lower().endswith(".json")]
    usual = [file for file in documents if file.name.endswith(_SYMBOL_SUFFIX)]
    return usual or list(filter(_holds_a_graph, documents))


def symbol_for(params: File) -> File:
    prefix = match["prefix"] if (match := _PARAMS_NAME.fullmatch(params.name)) else None
    neighbours = list(params.neighbours())
    namesakes = [file for file in neighbours if file.name == f"{prefix}{_SYMBOL_SUFFIX}"]
    way_out = "pass the symbol file first, and the parameters as params="
    if not (symbols := namesakes or symbols_among(neighbours)):
        raise InputError(f"{params} holds parameters, and no symbol file lies beside it; {way_out}")
    return only(symbols, params.path.parent, f"symbol file that may go with {params.name}", way_out)


def params_for(symbol: File) -> File | None:
    """The newest epoch of the symbol's own prefix or, failing that, of the one that no symbol claims."""
    neighbours = list(symbol.neighbours())
    prefixes = {_prefix(file) for file in neighbours if file.name.endswith(".json")} | {_prefix(symbol)}
    newest = _newest_epochs(neighbours, prefixes)
    if own := newest.get(_prefix(symbol)):
        return own
    if not (unclaimed := [file for prefix, file in newest.items() if prefix not in prefixes]):
        return None
    what = f"parameter file that may go with {symbol.name}"
    return only(unclaimed, symbol.path.parent, what, "choose one with params=, or none with params={}")


def _prefix(symbol: File) -> str:
    return symbol.name.removesuffix(_SYMBOL_SUFFIX).removesuffix(".json")


def _newest_epochs(files: Iterable[File], prefixes: Container[str]) -> dict[str, File]:
    """By prefix. In `resnet-50.params` the number is no epoch if `resnet-50` is among `prefixes`."""
    epochs = []
    for file in files:
        if (stem := file.name.removesuffix(".params")) in prefixes and stem != file.name:
            epochs.append((-1, stem, file))
        elif match := _PARAMS_NAME.fullmatch(file.name):
            epochs.append((int(match["epoch"] or -1), match["prefix"], file))
    return {prefix: file for _, prefix, file in sorted(epochs, key=itemgetter(0))}


def _holds_a_graph(file: File) -> bool:
    with suppress(FormatError):
        return bool(parse_symbol(file.read(), str(file)))
    return False
