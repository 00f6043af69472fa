"""Where the calibration data is kept between one calibration pass and the next."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Graph, TensorType
from dnnlfuse.quantization.calibration_pass import CalibrationPass
from dnnlfuse.quantization.pieces import Cutter, Piece

Progress = Callable[[Iterable[Any], int], Iterable[Any]]
"""Takes items and their number, and gives them back while it shows how far they have come."""


class Batches(ABC):
    """All that calibration knows of its data, which may lie on other machines."""

    types: Sequence[TensorType] = ()
    """Of the piece that stands for all: see `fuller`."""
    pieces = samples = 0

    @abstractmethod
    def fill(self, graph: Graph, most_batches: int | None, most_samples: int | None) -> None:
        """Read the data, once."""

    @abstractmethod
    def run_pass(self, calibration_pass: CalibrationPass, pieces: int, progress: Progress) -> None:
        """Add this many pieces, from the first on, to the pass's statistics."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the data."""


class LocalBatches(Batches):
    """On disk, so that they can be read again in constant memory."""

    def __init__(self, data: Any) -> None:
        self._data = data
        with _in_temporary_folder():  # Unbuffered, so that no write is left to fail in `close`.
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def fill(self, graph: Graph, most_batches: int | None, most_samples: int | None) -> None:
        cutter = Cutter(graph, most_batches, most_samples)
        for batch, feeds in cutter.pieces(self._data):
            with _in_temporary_folder():
                for array in (np.asarray(batch), *feeds):
                    np.save(self._file, array)
            self.pieces += 1
        self.types, self.samples = cutter.types, cutter.samples

    def run_pass(self, calibration_pass: CalibrationPass, pieces: int, progress: Progress) -> None:
        calibration_pass.add(progress(self._read(pieces), pieces))

    def close(self) -> None:
        self._file.close()

    def _read(self, pieces: int) -> Iterator[Piece]:
        self._file.seek(0)
        for _ in range(pieces):
            batch, *feeds = (np.load(self._file) for _ in range(1 + len(self.types)))
            yield Piece(int(batch), feeds)


@contextmanager
def _in_temporary_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"the calibration data cannot be kept in the temporary folder {tempfile.tempdir or ''}: "
            f"{error.strerror or 'it is full'}. Set TMPDIR to a folder with room, or give less data."
        ) from error
