"""Checking calibration data, and cutting it into pieces that are small enough to measure."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dnnlfuse.errors import InputError, UnsupportedError, warn
from dnnlfuse.graph import Array, Graph, TensorType
from dnnlfuse.graph.batch import separable_batch
from dnnlfuse.graph.declared import specialize_as_declared
from dnnlfuse.graph.missing_weights import refuse_missing_weights
from dnnlfuse.graph.shape_advice import advising
from dnnlfuse.runtime.feeds import as_feed, in_input_order

# Calibration keeps every layer's result at once, so a batch is cut into pieces whose results fit in this.
_PIECE_BYTES = 384 << 20


class Piece(NamedTuple):
    """All or part of a batch."""

    batch: int
    feeds: list[Array]


class Cutter:
    def __init__(self, graph: Graph, most_batches: int | None, most_samples: int | None) -> None:
        self._graph, self._most_batches, self._most_samples = graph, most_batches, most_samples
        self._piece_rows: dict[tuple[TensorType, ...], int] = {}
        self.types: Sequence[TensorType] = ()
        """See `fuller`."""
        self.samples = 0
        self._has_mentioned = False

    def pieces(self, data: Any, first_batch: int = 0) -> Iterator[Piece]:
        batches = itertools.islice(self._as_batches(data), self._most_batches)
        for number, batch in enumerate(batches, first_batch):
            try:
                for feeds in self._cut(self._as_feeds(batch)):
                    yield Piece(number, feeds)
            except InputError as error:
                raise InputError(f"calibration batch {number}: {error}") from error
            if self._most_samples is not None and self.samples >= self._most_samples:
                break

    def _as_batches(self, data: Any) -> Iterable[Any]:
        inputs = len(self._graph.inputs)
        one_of_each = isinstance(data, tuple) and len(data) == inputs > 1 and all(map(_is_array, data))
        if one_of_each or _is_array(data) or isinstance(data, Mapping):
            return [data]
        if isinstance(data, str | bytes) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
            raise InputError(
                f"calib_data must be an array or an iterable of batches, not {type(data).__name__}"
            )
        if hasattr(data, "provide_data"):  # MXNet's DataIter stays at its end after an epoch.
            data.reset()
        batches: Iterable[Any] = data
        return batches

    def _as_feeds(self, batch: Any) -> list[Array]:
        inputs = self._graph.inputs
        if isinstance(getattr(batch, "data", None), list | tuple):  # MXNet's DataBatch.
            batch = batch.data
        if isinstance(batch, Mapping):
            given = in_input_order(self._graph, batch)
        elif isinstance(batch, tuple) or (isinstance(batch, list) and any(map(_is_array, batch[:1]))):
            given = list(batch[: len(inputs)])
            self._mention_unused(given, batch[len(inputs) :])
        else:
            given = [batch]
        if len(given) < len(inputs):
            refuse_missing_weights(self._graph, inputs[len(given) :])
            raise InputError(f"it has no array for input {inputs[len(given)].name!r}")
        return list(map(as_feed, inputs, given))

    def _mention_unused(self, used: Sequence[Any], unused: Sequence[Any]) -> None:
        """They are labels, as a rule. One that is shaped like an input may have been meant as more data."""
        if not unused or self._has_mentioned:
            return
        self._has_mentioned = True
        note = f"a calibration batch has {len(used) + len(unused)} items, and the model takes {len(used)}"
        samples = {tuple(array.shape[1:]) for array in used if _is_array(array)} - {()}
        if any(tuple(array.shape[1:]) in samples for array in unused if _is_array(array)):
            warn(f"{note}. The rest are not used; if they are batches too, make each an item of calib_data.")
        else:
            logging.getLogger("dnnlfuse").info("%s. The rest are taken for labels, and not used.", note)

    def _cut(self, feeds: list[Array]) -> Iterator[list[Array]]:
        if feeds and not any(feed.size for feed in feeds):
            raise InputError(f"input {self._graph.inputs[0].name!r} is empty")
        check_ranks(self._graph, list(map(TensorType.of, feeds)), self.types)
        samples = (len(feeds[0]) if feeds[0].ndim else 0) or 1
        rows = self._rows_in_a_piece(feeds)
        if rows and self._most_samples is not None:
            samples = min(samples, self._most_samples - self.samples)
        for start in range(0, samples, rows or samples):
            piece = [feed[start : min(start + rows, samples)] for feed in feeds] if rows else feeds
            self.types = fuller(self.types, [TensorType.of(feed) for feed in piece])
            yield piece
        self.samples += samples

    def _rows_in_a_piece(self, feeds: list[Array]) -> int:
        """0 for a batch that cannot be cut. Raises if the shapes do not suit the graph."""
        types = tuple(map(TensorType.of, feeds))
        if types not in self._piece_rows:
            try:
                with advising(self._graph, types):
                    typed = specialize_as_declared(self._graph, types)
            except InputError as error:
                given = ", ".join(
                    f"{item.name!r} {type.shape}"
                    for item, type in zip(self._graph.inputs, types, strict=True)
                )
                raise InputError(f"with {given}, {error}") from error
            batch = separable_batch(typed) if self._takes_one_sample(types) else 1
            total = sum(node.output.type.nbytes for node in typed.nodes) if batch > 1 else 0
            self._piece_rows[types] = max(1, _PIECE_BYTES * batch // max(total, 1)) if batch > 1 else 0
        return self._piece_rows[types]

    def _takes_one_sample(self, types: Sequence[TensorType]) -> bool:
        """An exporter may have written the batch's size into a reshape."""
        try:
            single = specialize_as_declared(
                self._graph, [type.with_shape((1, *type.shape[1:])) for type in types]
            )
        except (InputError, UnsupportedError):
            return False
        return all(value.known_type and value.shape[:1] == (1,) for _, value in single.outputs)


def fuller(first: Sequence[TensorType], later: Sequence[TensorType]) -> Sequence[TensorType]:
    """The types that stand for the data are those of the first piece with the fewest empty arrays."""
    return max(first, later, key=lambda types: (len(types), sum(type.size > 0 for type in types)))


def check_ranks(graph: Graph, types: Sequence[TensorType], first_types: Sequence[TensorType]) -> None:
    for item, type, first in zip(graph.inputs, types, first_types, strict=False):
        if type.rank != first.rank:
            raise InputError(
                f"input {item.name!r} has shape {type.shape}, where the first had rank {first.rank}"
            )


def _is_array(thing: Any) -> bool:
    return hasattr(thing, "shape")
