"""From a dataset's columns to a model's inputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError, did_you_mean, some_of
from dnnlfuse.graph import Array


def input_columns(inputs: Sequence[str], given: Mapping[str, str] | None) -> dict[str, str]:
    """For each input, its column: the one that was given, or else the one of its own name."""
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise InputError(f"columns must map input names ({some_of(inputs)}) to column names, not {given!r}")
    for name in given:
        if name not in inputs:
            raise InputError(
                f"columns: the model has no input {name!r}; its inputs are {some_of(inputs)}. "
                "Write columns={input: column}."
            )
    return {name: given.get(name, name) for name in inputs}


def require_columns(wanted: Iterable[str], present: Collection[str], purpose: str) -> None:
    for column in wanted:
        if column not in present:
            raise InputError(
                f"there is no column {column!r} {purpose}; the columns are {some_of(list(present))}."
                + did_you_mean(str(column), present)
            )


def require_inputs(columns: Mapping[str, str], present: Collection[str]) -> None:
    for name, column in columns.items():
        require_columns([column], present, f"for input {name!r} (name one with columns={{{name!r}: ...}})")


def as_feeds(batch: Mapping[str, Any], columns: Mapping[str, str]) -> dict[str, Array]:
    require_inputs(columns, batch)
    return {name: _dense(batch[column], column) for name, column in columns.items()}


def _dense(rows: Any, column: str) -> Array:
    """Ray gives a column of lists, or of tensors that vary in shape, as an array of arrays."""
    array = np.asarray(rows)
    if array.dtype != object or not array.ndim or not array.size:
        return array
    if any(row is None for row in array):
        raise InputError(f"column {column!r} has missing values; filter those rows out, or fill them")
    parts = [_dense(row, column) for row in array]
    if len(shapes := sorted({part.shape for part in parts})) > 1:
        raise InputError(
            f"column {column!r} has shapes {shapes[0]} and {shapes[-1]} in one batch; "
            "resize or pad its rows, or use batch_size=1"
        )
    return np.stack(parts)
