"""Checking what a caller passes, and bringing it to the one form that plans take."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from dnnlfuse.capacity import require_memory
from dnnlfuse.errors import InputError, did_you_mean, some_of
from dnnlfuse.graph import Array, Graph, Input, Shape
from dnnlfuse.graph.missing_weights import refuse_missing_weights

_T = TypeVar("_T")


def in_input_order(graph: Graph, given: Mapping[str, _T]) -> list[_T]:
    if not isinstance(given, Mapping):
        example = "{" + ", ".join(f"{item.name!r}: ..." for item in graph.inputs[:3]) + "}"
        raise InputError(f"expected a mapping from input names, as in {example}, got {type(given).__name__}")
    if len(given) != len(graph.inputs) or not all(item.name in given for item in graph.inputs):
        _check_names(graph, given)
    return [given[item.name] for item in graph.inputs]


def by_name(graph: Graph, positional: Sequence[_T], named: Mapping[str, _T]) -> dict[str, _T]:
    if len(positional) > len(graph.inputs):
        raise InputError(f"got {len(positional)} arrays, but the model's inputs are {_names(graph.inputs)}")
    feeds = {item.name: feed for item, feed in zip(graph.inputs, positional, strict=False)}
    if twice := feeds.keys() & named.keys():
        raise InputError(f"input {twice.pop()!r} is given both by position and by name")
    return {**feeds, **named}


def as_feed(item: Input, given: Any) -> Array:
    """A C-ordered array of the input's type. One that is already right is not copied."""
    if (
        type(given) is np.ndarray
        and given.dtype == item.dtype
        and (flags := given.flags).c_contiguous
        and flags.aligned
    ):
        return given
    if isinstance(given, np.ma.MaskedArray) and np.any(given.mask):
        raise InputError(f"input {item.name!r} has masked values; replace them with its filled() method")
    try:
        array = np.asarray(given.asnumpy() if hasattr(given, "asnumpy") else given)
    except (ValueError, TypeError) as error:
        raise InputError(f"input {item.name!r} is not an array: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"input {item.name!r} holds {array.dtype}; expected numbers that convert to {item.dtype}"
        )
    try:
        require_memory(array.size * item.dtype.itemsize, f"a copy of shape {array.shape}")
        with np.errstate(all="ignore"):
            converted: Array = np.require(array, item.dtype, ["C", "A", "E"])
    except MemoryError as error:
        raise InputError(f"input {item.name!r} is too large: {error}") from error
    if item.dtype.kind != "f" and not np.array_equal(converted, array):
        raise InputError(
            f"input {item.name!r} is {item.dtype}, which cannot hold the values given; convert them first"
        )
    return converted


def as_shape(item: Input, given: Any) -> Shape:
    """From a shape, or from an array that has it."""
    try:
        sizes = given if isinstance(given, Sequence) else given.shape
        shape = tuple(map(operator.index, sizes))
    except (TypeError, AttributeError):
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise InputError(f"input {item.name!r} needs a shape such as (1, 3, 224, 224), not {given!r:.60}")
    return shape


def _check_names(graph: Graph, given: Mapping[str, Any]) -> None:
    names = dict.fromkeys(item.name for item in graph.inputs)
    for name in given:
        if name not in names and name not in graph.unread_inputs:
            hint = did_you_mean(str(name), names) if names else " A variable with a stored value is no input."
            raise InputError(f"the model has no input {name!r}; its inputs are {_names(graph.inputs)}.{hint}")
    if missing := [item for item in graph.inputs if item.name not in given]:
        refuse_missing_weights(graph, missing)
        raise InputError(
            f"no value for {_names(missing)}. Every variable that has no stored value is an input: "
            "feed it or, if it is a weight, load the parameter file that holds it with params=."
            + graph.weights_note
        )


def _names(inputs: Sequence[Input]) -> str:
    return some_of([item.name for item in inputs])
