"""A race's results, as a table or as JSON."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from statistics import geometric_mean

from rich import box
from rich.console import Console
from rich.table import Table

OURS = "dnnlfuse"
COLUMNS = 116


@dataclass(frozen=True)
class Row:
    model: str
    batch: int
    milliseconds: dict[str, float]  # For each engine.
    operations: int = 0  # As the model states them. Winograd's method does fewer, and so can pass the peak.

    @property
    def leads(self) -> dict[str, float]:
        """A rival's time over ours, for each rival that ran. Above 1, we are faster."""
        peers = {engine: time for engine, time in self.milliseconds.items() if engine != OURS}
        if OURS not in self.milliseconds or not peers:
            return {}
        rivals = {"fastest peer": min(peers.values())} if set(peers) != {"mxnet"} else {}
        if "mxnet" in peers:
            rivals["mxnet"] = peers["mxnet"]
        return {rival: time / self.milliseconds[OURS] for rival, time in rivals.items()}


@dataclass(frozen=True)
class Report:
    """An engine that cannot read a row's model is left out of that row, and of the means."""

    cpu: str
    threads: int
    precision: str
    rounds: int
    rows: list[Row]
    peak: float = 0  # Operations a second, if known.

    @property
    def geometric_mean(self) -> dict[str, dict[str, float]]:
        return {
            "milliseconds": _geometric_means([row.milliseconds for row in self.rows]),
            "leads": _geometric_means([row.leads for row in self.rows]),
        }

    def to_json(self) -> str:
        rows = [asdict(row) | {"leads": row.leads} for row in self.rows]
        return json.dumps(asdict(self) | {"rows": rows, "geometric_mean": self.geometric_mean}, indent=2)

    def to_table(self) -> Table:
        table = plain_table(
            title=f"{self.cpu}, {self.threads} threads, {self.precision}"
            + (f", peak {self.peak / 1e9:.0f} GOP/s" if self.peak else ""),
            caption="Milliseconds a call. vs: their time over ours; above 1, we are faster.",
        )
        table.add_column("model, batch", no_wrap=True)
        engines = dict.fromkeys(engine for row in self.rows for engine in row.milliseconds)
        rivals = dict.fromkeys(rival for row in self.rows for rival in row.leads)
        for heading in (*engines, *(f"vs {rival}" for rival in rivals)):
            table.add_column(heading, justify="right", no_wrap=True)
        if has_share := self.peak and OURS in engines:
            table.add_column("of peak", justify="right")

        def add(label: str, milliseconds: dict[str, float], leads: dict[str, float], *more: str) -> None:
            table.add_row(
                label, *_cells(milliseconds, engines, digits=3), *_cells(leads, rivals, digits=2), *more
            )

        for row in self.rows:
            share = [f"{1000 * row.operations / row.milliseconds[OURS] / self.peak:.0%}"] if has_share else []
            add(f"{row.model}, {row.batch}", row.milliseconds, row.leads, *share)
        table.add_section()
        add("geometric mean", **self.geometric_mean)
        return table


def plain_table(title: str, caption: str) -> Table:
    return Table(
        title=title,
        caption=caption,
        title_justify="left",
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )


def print_table(table: Table) -> None:
    """The width is fixed, since rich would cut figures short to fit a pipe's 80 columns."""
    Console(width=COLUMNS).print(table)


def _geometric_means(rows: list[dict[str, float]]) -> dict[str, float]:
    return {
        column: geometric_mean(row[column] for row in rows)
        for column in rows[0]
        if all(column in row for row in rows)
    }


def _cells(figures: dict[str, float], columns: Iterable[str], digits: int) -> list[str]:
    return [f"{figures[column]:.{digits}f}" if column in figures else "" for column in columns]
