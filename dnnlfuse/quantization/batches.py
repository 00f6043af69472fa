"""Calibration data: checked once, and kept on disk so that it can be read again in constant memory."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Array, Graph, TensorType
from dnnlfuse.graph.batch import separable_batch
from dnnlfuse.graph.declared import specialize_as_declared
from dnnlfuse.runtime.feeds import as_feed, in_input_order

# Calibration keeps every layer's result at once, so a batch is cut into pieces whose results fit in this.
_PIECE_BYTES = 384 << 20


class Batches:
    """Iterating gives the number of a batch and feeds that are all or part of it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (closed by __exit__)
        self._piece_rows: dict[tuple[TensorType, ...], int] = {}
        self.types: list[TensorType] = []
        """Of the first piece."""
        self.pieces = self.samples = 0

    def __enter__(self) -> Batches:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def fill(self, data: Any, most_batches: int | None, most_samples: int | None) -> None:
        for number, batch in enumerate(itertools.islice(self._as_batches(data), most_batches)):
            try:
                self._add(number, self._as_feeds(batch), most_samples)
            except InputError as error:
                raise InputError(f"calibration batch {number}: {error}") from error
            if most_samples is not None and self.samples >= most_samples:
                break
        if not self.pieces:
            raise InputError(
                "calib_data is empty; pass at least one batch (was the generator already used up?)"
            )

    def __iter__(self) -> Iterator[tuple[int, list[Array]]]:
        position = 0
        for _ in range(self.pieces):
            self._file.seek(position)
            number, *feeds = (np.load(self._file) for _ in range(1 + len(self._graph.inputs)))
            position = self._file.tell()
            yield int(number), feeds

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
            given = list(batch[: len(inputs)])  # The rest are labels.
        else:
            given = [batch]
        if len(given) < len(inputs):
            raise InputError(f"it has no array for input {inputs[len(given)].name!r}")
        return list(map(as_feed, inputs, given))

    def _add(self, number: int, feeds: list[Array], most_samples: int | None) -> None:
        for item, feed, first in itertools.zip_longest(self._graph.inputs, feeds, self.types):
            if not feed.size:
                raise InputError(f"input {item.name!r} is empty")
            if not np.isfinite(feed).all():
                raise InputError(f"input {item.name!r} holds NaN or Inf")
            if first and first.rank != feed.ndim:
                raise InputError(
                    f"input {item.name!r} has shape {feed.shape}, where the first had rank {first.rank}"
                )
        samples = len(feeds[0]) if feeds[0].ndim else 1
        rows = self._rows_in_a_piece(feeds)
        if rows and most_samples is not None:
            samples = min(samples, most_samples - self.samples)
        for start in range(0, samples, rows or samples):
            piece = [feed[start : min(start + rows, samples)] for feed in feeds] if rows else feeds
            for array in (np.asarray(number), *piece):
                np.save(self._file, array)
            self.types = self.types or [TensorType.of(feed) for feed in piece]
            self.pieces += 1
        self.samples += samples

    def _rows_in_a_piece(self, feeds: list[Array]) -> int:
        """0 for a batch that cannot be cut. Raises if the shapes do not suit the graph."""
        types = tuple(map(TensorType.of, feeds))
        if types not in self._piece_rows:
            try:
                typed = specialize_as_declared(self._graph, types)
            except InputError as error:
                given = ", ".join(
                    f"{item.name!r} {type.shape}"
                    for item, type in zip(self._graph.inputs, types, strict=True)
                )
                raise InputError(f"with {given}, {error}") from error
            batch = separable_batch(typed)
            total = sum(node.output.type.nbytes for node in typed.nodes) if batch > 1 else 0
            self._piece_rows[types] = max(1, _PIECE_BYTES * batch // max(total, 1)) if batch > 1 else 0
        return self._piece_rows[types]


def _is_array(thing: Any) -> bool:
    return hasattr(thing, "shape")
