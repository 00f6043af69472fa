"""The quantizers' scores, as tables or as JSON."""

import json
from dataclasses import asdict, dataclass

from rich.table import Table

from benchmarks.accuracy.trial import Cost
from benchmarks.report import OURS, plain_table

_HEADINGS = ("agreement", "error", "seconds to quantize", "peak MB", "file MB")
_MEGABYTE = 1e6


@dataclass(frozen=True)
class Score:
    agreement: float
    error: float
    cost: Cost


@dataclass(frozen=True)
class Comparison:
    model: str
    scores: dict[str, Score]  # For each quantizer.

    @property
    def best_peer(self) -> str | None:
        errors = {name: score.error for name, score in self.scores.items() if name != OURS}
        return min(errors, key=errors.__getitem__, default=None)

    @property
    def error_ratio(self) -> float | None:
        """Our error over the best peer's, if both ran. Below 1, we are closer to the float model."""
        if OURS not in self.scores or self.best_peer is None:
            return None
        return self.scores[OURS].error / self.scores[self.best_peer].error

    def to_table(self, cpu: str) -> Table:
        verdict = ""
        if self.error_ratio is not None:
            verdict = f"Our error is {self.error_ratio:.2f} of the best peer's ({self.best_peer})."
        table = plain_table(title=f"{self.model}, int8 against float, on {cpu}", caption=verdict)
        table.add_column("quantizer", no_wrap=True)
        for heading in _HEADINGS:
            table.add_column(heading, justify="right", no_wrap=True)
        for name, score in self.scores.items():
            table.add_row(name, *_cells(score))
        return table


@dataclass(frozen=True)
class Report:
    cpu: str
    vnni: bool
    threads: int
    comparisons: list[Comparison]

    def to_json(self) -> str:
        comparisons = [
            asdict(comparison) | {"best_peer": comparison.best_peer, "error_ratio": comparison.error_ratio}
            for comparison in self.comparisons
        ]
        return json.dumps(asdict(self) | {"comparisons": comparisons}, indent=2)


def _cells(score: Score) -> list[str]:
    cost = score.cost
    return [
        f"{score.agreement:.3f}",
        f"{score.error:.3f}",
        f"{cost.seconds:.1f}",
        f"{cost.peak_resident_bytes / _MEGABYTE:.0f}",
        "" if cost.saved_bytes is None else f"{cost.saved_bytes / _MEGABYTE:.1f}",
    ]
