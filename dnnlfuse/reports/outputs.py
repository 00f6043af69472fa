"""A glance at the results of one call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.graph import Array
from dnnlfuse.reports.table import render_table

_STATISTICS = ("min", "mean", "max")


class Outputs:
    """Print it, or call `to_dict`."""

    def __init__(self, names: Sequence[str], arrays: Sequence[Array]) -> None:
        self._outputs = list(zip(names, arrays, strict=True))

    def to_dict(self) -> dict[str, Any]:
        """`outputs`, each with its `name`, `shape`, `dtype`, `min`, `mean` and `max`."""
        return {"outputs": [_record(name, array) for name, array in self._outputs]}

    def __repr__(self) -> str:
        rows = [
            [record["name"], ",".join(map(str, record["shape"])), record["dtype"]]
            + ["" if record[name] is None else f"{record[name]:.6g}" for name in _STATISTICS]
            for record in self.to_dict()["outputs"]
        ]
        return render_table(["output", "shape", "dtype", *_STATISTICS], rows)


def _record(name: str, array: Array) -> dict[str, Any]:
    numbers = array.astype(float)
    with np.errstate(all="ignore"):
        statistics = {key: float(getattr(numbers, key)()) if array.size else None for key in _STATISTICS}
    return {"name": name, "shape": list(array.shape), "dtype": array.dtype.name, **statistics}
