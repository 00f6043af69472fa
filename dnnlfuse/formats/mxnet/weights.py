"""A checkpoint's stored values, from a file or from the caller's mapping."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError, some_of
from dnnlfuse.formats.files import as_path
from dnnlfuse.formats.folders import File, on_disk
from dnnlfuse.formats.mxnet.params_file import parse_params, without_prefixes
from dnnlfuse.formats.mxnet.symbol_file import SymbolFile
from dnnlfuse.graph import Array
from dnnlfuse.mapping import Snapshot

Params = str | PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Weights:
    arrays: dict[str, Array]
    source: str | None
    """What to call them in messages. None if none were given or found."""

    def note_on(self, symbol: SymbolFile) -> str:
        """Why a weight may have become an input: sentences to append to an error."""
        if self.source is None:
            return f" No parameter file was given or found for {symbol.label}."
        variables = {node.name for node in symbol.nodes if node.is_variable}
        note = f" {self.source} holds {len(self.arrays)} array(s)"
        if not (strangers := [name for name in self.arrays if name not in variables]):
            return f"{note}, and none by such a name."
        note += f", of which {len(strangers)} match no variable of the graph: {some_of(strangers)}."
        if len(strangers) < len(self.arrays):
            return note
        return (
            f"{note} It belongs to another network, or Gluon 1.x's save_parameters wrote it, "
            "whose names are not the symbol's; write both files with export."
        )


def read_weights(params: Params | File | None) -> Weights:
    if params is None:
        return Weights({}, None)
    if isinstance(params, Mapping):
        with Snapshot() as snapshot:  # The model must not see the caller's later changes.
            copies = [(str(name), snapshot.copy(_as_array(name, given))) for name, given in params.items()]
        try:
            return Weights(without_prefixes(copies), "The params mapping")
        except ValueError as error:
            raise InputError(f"params is ambiguous: {error}") from error
    if not isinstance(params, str | PathLike | File):
        raise InputError(
            f"params must be a path or a mapping of names to arrays, not {type(params).__name__}"
        )
    file = params if isinstance(params, File) else on_disk(as_path(params))
    with file.open() as stream:
        return Weights(parse_params(stream, str(file)), str(file))


def _as_array(name: str, given: Any) -> Array:
    try:
        array = np.asarray(given.asnumpy() if hasattr(given, "asnumpy") else given)
    except ValueError as error:
        raise InputError(f"parameter {name!r} is not an array: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"parameter {name!r} holds {array.dtype}, not numbers")
    return array
