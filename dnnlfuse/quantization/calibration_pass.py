"""One pass over the calibration data. It pickles, so it can go to where the data is."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Array
from dnnlfuse.graph.operators.sampling import seeded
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
    variants: Sequence[Array] = ()
    """If there are any, each model runs once for each, which is then its last input."""

    def add(self, pieces: Iterable[Piece], first: int = 0) -> None:
        """`first` is the position of the first of these pieces in all of the data."""
        for position, piece in enumerate(pieces, first):
            calls = [[*piece.feeds, variant] for variant in self.variants] or [piece.feeds]
            arrays = [x for model in self.models for feeds in calls for x in _outputs(model, feeds, position)]
            for index, name in self.finite.items():
                if not np.isfinite(arrays[index]).all():
                    raise self._not_finite(piece, name)
            for statistic, indices in self.statistics.items():
                statistic.add([arrays[index] for index in indices], position)

    def _not_finite(self, piece: Piece, tensor: str) -> InputError:
        feeds = zip(self.models[0].input_names, piece.feeds, strict=True)
        source = next((name for name, feed in feeds if not np.isfinite(feed).all()), None)
        cause = f"input {source!r} holds NaN or Inf, and the quantized " if source else ""
        return InputError(
            f"calibration batch {piece.batch}: {cause}tensor {tensor!r} holds NaN or Inf. Check the data's "
            "scale, or keep the layers that read it in float with exclude_layers=."
        )


def _outputs(model: Model, feeds: Sequence[Array], seed: int) -> list[Array]:
    with seeded(seed):  # Models that are compared must draw the same random numbers.
        return model.run(dict(zip(model.input_names, feeds, strict=True)))
