"""From the text of `--input`, `--shape` and the output flags to feeds, shapes and paths."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from dnnlfuse.cli.console import tell
from dnnlfuse.cli.feed_files import Contents, Source, read_source, unused_arrays
from dnnlfuse.errors import InputError, some_of
from dnnlfuse.formats.files import as_path
from dnnlfuse.graph import Array, Shape
from dnnlfuse.graph.input_shapes import propose_shapes
from dnnlfuse.model import Model, program_of
from dnnlfuse.reports.table import shapes_text
from dnnlfuse.runtime.feeds import in_input_order

_T = TypeVar("_T")

_SIZES = re.compile(r"[(\[]?\s*(\d{1,18}(\s*[,x ]\s*\d{1,18})*,?)?\s*[)\]]?")


def named_path(model: Model, text: str) -> Source:
    """Of `NAME=PATH` or `PATH`. Both a name and a path may hold `=`."""
    names = [name for name in model.input_names if text.startswith(f"{name}=")]
    if "=" not in text or (not names and os.path.exists(text)):  # noqa: PTH110 - Path's raises if too long.
        return Source(None, as_path(text))
    name = max(names, key=len, default=text.partition("=")[0])
    return Source(name, as_path(text[len(name) + 1 :]))


def given_feeds(model: Model, texts: Iterable[str]) -> dict[str, Array]:
    sources = [named_path(model, text) for text in texts]
    contents = [read_source(model, source, allow_others=False) for source in sources]
    for path, keys in unused_arrays(sources, contents).items():
        tell(f"not using {some_of(keys)} of {path}")
    return feeds_in(model, contents)


def feeds_in(model: Model, contents: Iterable[Contents]) -> dict[str, Array]:
    return _assigned(model, [entry for each in contents for entry in each.entries], "array")


def given_shapes(model: Model, texts: Iterable[str], fed: Collection[str] = ()) -> dict[str, Shape]:
    entries = []
    for text in texts:
        name, is_named, sizes = text.rpartition("=")
        if not _SIZES.fullmatch(sizes.strip()):
            raise InputError(f"--shape {text!r} is not a shape such as 1,3,224,224 or data=1,3,224,224")
        entries.append((name if is_named else None, tuple(map(int, re.findall(r"\d+", sizes)))))
    return _assigned(model, entries, "shape", fed)


def all_shapes(model: Model, texts: Iterable[str], feeds: Mapping[str, Array]) -> dict[str, Shape]:
    """For every input. Says so where a size other than the batch had to be chosen."""
    given = {name: feed.shape for name, feed in feeds.items()} | given_shapes(model, texts, feeds)
    graph = program_of(model).taking(given).graph
    in_input_order(graph, dict.fromkeys([*model.input_names, *given]))  # Refuses unknown names.
    if given.keys() >= set(model.input_names):
        return given
    proposals = {name: found for name, found in propose_shapes(graph, given).items() if name not in given}
    if chosen := {name: found.shape for name, found in proposals.items() if not all(found.settled[1:])}:
        tell(f"assuming {shapes_text(chosen)}; --shape gives another")
    return given | {name: found.shape for name, found in proposals.items()}


def output_path(text: str, *suffixes: str) -> Path:
    """Checked now, so that a mistake does not cost the work that comes before the writing."""
    path = as_path(text)
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    folder = path.resolve().parent
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: the folder {folder} is not writable")
    return path


def _assigned(
    model: Model, entries: Sequence[tuple[str | None, _T]], what: str, taken: Collection[str] = ()
) -> dict[str, _T]:
    """Those without a name go to the remaining inputs, in the file's order."""
    named = {name for name, _ in entries}
    remaining = (name for name in model.input_names if name not in named and name not in taken)
    assigned: dict[str, _T] = {}
    for given, thing in entries:
        name = next(remaining, None) if given is None else given
        if name is None:
            raise InputError(f"there is one {what} too many: the inputs are {some_of(model.input_names)}")
        if name in assigned or name in taken:
            raise InputError(f"input {name!r} is given twice")
        assigned[name] = thing
    return assigned
