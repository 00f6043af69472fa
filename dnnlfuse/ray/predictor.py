"""A model as a step of a Ray Data pipeline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Array
from dnnlfuse.model import Model
from dnnlfuse.ray.columns import as_feeds, input_columns, require_columns
from dnnlfuse.ray.worker import load_here


class Predictor:
    """Give this class to `Dataset.map_batches`, and its arguments as `fn_constructor_kwargs`.

    Each actor loads the model once, with a thread for each of its CPUs. Each output becomes a column.

    Args:
        model: A `Model`, or a path that every node can read.
        columns: Maps inputs to the columns that feed them. Any other reads the column of its own name.
        keep: Columns to pass through, such as a row's id.
        options: Keywords of `load`.
    """

    def __init__(
        self,
        model: str | PathLike[str] | Model,
        *,
        columns: Mapping[str, str] | None = None,
        keep: str | Iterable[str] = (),
        **options: Any,
    ) -> None:
        self.model = load_here(model, **options)
        self._columns = input_columns(self.model.input_names, columns)
        self._keep = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
        for name, count in Counter(self._keep + self.model.output_names).items():
            if count > 1:
                raise InputError(
                    f"the result would have two columns named {name!r}; "
                    "rename the column that is kept, or choose the outputs with outputs="
                )

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        if not isinstance(batch, Mapping):
            raise InputError(
                f"a batch must be a mapping, not {type(batch).__name__}; use batch_format='numpy'"
            )
        require_columns(self._keep, batch, "to keep")
        outputs = dict(
            zip(self.model.output_names, self.model.run(as_feeds(batch, self._columns)), strict=True)
        )
        rows = max(map(len, batch.values()), default=0)
        for name, output in outputs.items():
            if output.shape[:1] != (rows,):
                raise InputError(
                    f"output {name!r} has shape {output.shape} for {rows} rows, so it cannot be a column. "
                    "Choose outputs whose first axis is the batch with outputs=, or call the model in "
                    "a class of your own."
                )
        return {column: batch[column] for column in self._keep} | outputs
