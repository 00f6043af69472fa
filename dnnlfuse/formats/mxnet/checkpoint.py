"""Finding a checkpoint's two files from what the user names."""

from __future__ import annotations

import glob
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError
from dnnlfuse.formats.files import read_bytes
from dnnlfuse.formats.mxnet.params_file import looks_like_params, parse_params, without_prefixes
from dnnlfuse.formats.mxnet.symbol_file import SymbolFile, parse_symbol
from dnnlfuse.graph import Array

Params = str | PathLike[str] | Mapping[str, Any]

_SYMBOL_SUFFIX = "-symbol.json"


def read_checkpoint(path: Path, params: Params | None) -> tuple[SymbolFile, dict[str, Array]]:
    """`path` is a symbol file or a prefix. With no `params`, the newest epoch beside it is read."""
    if not path.is_file():
        by_prefix = Path(f"{path}{_SYMBOL_SUFFIX}")
        if not by_prefix.is_file():
            raise InputError(f"there is no file {path}, and no checkpoint {by_prefix}")
        path = by_prefix
    content = read_bytes(path)
    if looks_like_params(content):
        raise InputError(f"{path} holds parameters; pass the symbol file first, and this one as params=")
    return parse_symbol(content, str(path)), read_params(_newest_epoch(path) if params is None else params)


def read_params(params: Params | None) -> dict[str, Array]:
    if params is None:
        return {}
    if isinstance(params, Mapping):
        return without_prefixes((str(name), _copied(name, array)) for name, array in params.items())
    if not isinstance(params, str | PathLike):
        raise InputError(
            f"params must be a path or a mapping of names to arrays, not {type(params).__name__}"
        )
    return parse_params(read_bytes(Path(params)), str(params))


def _newest_epoch(symbol: Path) -> Path | None:
    prefix = symbol.name.removesuffix(_SYMBOL_SUFFIX).removesuffix(".json")
    epochs = {
        int(match[1] or -1): path
        for path in symbol.parent.glob(f"{glob.escape(prefix)}*.params")
        if (match := re.fullmatch(rf"{re.escape(prefix)}(?:-(\d+))?\.params", path.name))
    }
    return epochs[max(epochs)] if epochs else None


def _copied(name: str, given: Any) -> Array:
    """The model must not see the caller's later changes."""
    try:
        array = np.asarray(given.asnumpy() if hasattr(given, "asnumpy") else given)
    except ValueError as error:
        raise InputError(f"parameter {name!r} is not an array: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"parameter {name!r} holds {array.dtype}, not numbers")
    return array.astype(array.dtype.newbyteorder("="), order="C")
