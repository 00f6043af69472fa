"""One pass over the calibration data. It pickles, so it can go to where the data is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Array
from dnnlfuse.model import Model
from dnnlfuse.quantization.pieces import Piece
from dnnlfuse.quantization.statistics import Statistic


@dataclass(frozen=True)
class CalibrationPass:
    models: Sequence[Model]
    """Their outputs, one model's after another's, are the arrays that the other fields refer to."""
    statistics: Mapping[Statistic, Sequence[int]]
    """Each with the arrays that it takes."""
    finite: Mapping[int, str] = field(default_factory=dict)
    """The arrays that may hold no NaN or Inf, with their names."""

    def add(self, pieces: Iterable[Piece], first: int = 0) -> None:
        """`first` is the position of the first of these pieces in all of the data."""
        for position, (batch, feeds) in enumerate(pieces, first):
            arrays = [array for model in self.models for array in _outputs(model, feeds)]
            for index, name in self.finite.items():
                if not np.isfinite(arrays[index]).all():
                    raise InputError(
                        f"calibration batch {batch}: tensor {name!r} holds NaN or Inf. Check the data's "
                        "scale, or keep the layers that read it in float with exclude_layers=."
                    )
            for statistic, indices in self.statistics.items():
                statistic.add([arrays[index] for index in indices], position)


def _outputs(model: Model, feeds: Sequence[Array]) -> list[Array]:
    return model.run(dict(zip(model.input_names, feeds, strict=True)))
