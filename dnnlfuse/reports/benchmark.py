"""A model's latency and throughput."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from dnnlfuse.reports.table import render_table, shapes_text


@dataclass(frozen=True, repr=False)
class Benchmark:
    """Print it, or call `to_dict`."""

    shapes: dict[str, list[int]]
    backend: str
    threads: int
    calls: int
    first_call_milliseconds: float
    """With planning, unless the model had met these shapes before."""
    milliseconds: dict[str, float]
    """Of one call: `min`, `p50`, `p90`, `p99`, `max` and `mean`."""
    calls_per_second: float
    samples_per_second: float
    """The samples of a call lie along the first axis of the first input."""

    def to_dict(self) -> dict[str, Any]:
        """Every field, as plain data."""
        return asdict(self)

    def __repr__(self) -> str:
        rows = [
            ("inputs", shapes_text(self.shapes)),
            ("backend", self.backend),
            ("threads", self.threads),
            ("calls", self.calls),
            ("first call, ms", f"{self.first_call_milliseconds:.3f}"),
            *((f"{name}, ms", f"{value:.3f}") for name, value in self.milliseconds.items()),
            ("calls a second", f"{self.calls_per_second:.2f}"),
            ("samples a second", f"{self.samples_per_second:.2f}"),
        ]
        return render_table(["measure", "value"], rows)
