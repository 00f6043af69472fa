"""Which input each array of `--input` and `--calib` is for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dnnlfuse.cli.array_files import read_arrays
from dnnlfuse.errors import InputError, some_of
from dnnlfuse.graph import Array
from dnnlfuse.model import Model, program_of

_UNNAMED = re.compile(r"arr_\d+")  # What numpy.savez calls the arrays that it is given by position.


class Source(NamedTuple):
    """A file, and the input that the command line names for it."""

    name: str | None
    path: Path


class Entry(NamedTuple):
    name: str | None
    """Of the input. None stands for the next one that has no array."""
    array: Array


class Contents(NamedTuple):
    entries: list[Entry]
    others: dict[str, Array]
    """What else an `.npz` file holds."""

    @property
    def is_a_list(self) -> bool:
        return all(map(_UNNAMED.fullmatch, self.others))


def read_source(model: Model, source: Source, allow_others: bool) -> Contents:
    """Without `allow_others`, every array is an entry unless the source names one."""
    name, path = source
    found, inputs = read_arrays(path), model.input_names
    if not isinstance(found, dict):
        return Contents([Entry(name, found)], {})
    names: dict[str, str | None]
    if name is not None:
        if name not in found and len(found) > 1:
            raise InputError(f"{path} has no array {name!r}; it holds {some_of([*found])}")
        names = {name if name in found else next(iter(found)): name}
    elif all(map(_UNNAMED.fullmatch, found)) or len(found) == len(inputs) == 1:
        known = {*inputs, *program_of(model).graph.overridable}
        keys = list(found)[: len(inputs) if allow_others else None]
        names = {key: key if key in known else None for key in keys}
    elif allow_others and found.keys().isdisjoint(inputs):
        raise InputError(f"{path} holds {some_of([*found])}, but the model's inputs are {some_of(inputs)}")
    else:
        names = {key: key for key in found if not allow_others or key in inputs}
    others = {key: array for key, array in found.items() if key not in names}
    return Contents([Entry(name, found[key]) for key, name in names.items()], others)


def unused_arrays(sources: Sequence[Source], contents: Sequence[Contents]) -> dict[Path, list[str]]:
    """A file may be given once for each of its arrays."""
    unused: dict[Path, list[str]] = {}
    for (_, path), (_, others) in zip(sources, contents, strict=True):
        unused[path] = [key for key in unused.get(path, others) if key in others]
    return {path: keys for path, keys in unused.items() if keys}
