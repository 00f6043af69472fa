"""The race's figures, from the records of its rounds."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, geometric_mean, median

from rich.table import Table

from benchmarks.report import OURS, plain_table
from benchmarks.streams.rows import SENTENCES_AND_PICTURES
from benchmarks.streams.worker import Record

OURS_IN_INT8 = f"{OURS}-int8"
_GRACE_MS = 1

Rounds = Sequence[Record]
Results = Mapping[str, Mapping[str, Rounds]]
"""By row, and then by engine."""


def tables(results: Results, title: str) -> Iterator[Table]:
    yield _times(results, title)
    yield _costs(results)


def first_sight_ratios(rounds: Rounds) -> list[float]:
    """For each shape, (first - 1 ms) / later. Each time is its best round's: noise only ever adds time."""
    return [
        (min(sight.first_ms for sight in sights) - _GRACE_MS) / min(sight.later_ms for sight in sights)
        for sights in zip(*(record.sights for record in rounds), strict=True)
    ]


def _times(results: Results, title: str) -> Table:
    rows = {name: _times_and_lead(engines) for name, engines in results.items()}
    columns = sorted(dict.fromkeys(column for row in rows.values() for column in row), key="lead".__eq__)
    if all(name in rows for name in SENTENCES_AND_PICTURES):
        rows["sentences and pictures, geometric mean"] = {
            column: geometric_mean(rows[name][column] for name in SENTENCES_AND_PICTURES)
            for column in columns
        }
    caption = "Mean ms a call in the best round. Lead: the faster peer's time over ours in float."
    table = _table(title, caption, ["stream"], columns)
    for name, row in rows.items():
        table.add_row(name, *(f"{row[column]:.2f}" if column in row else "" for column in columns))
    return table


def _times_and_lead(engines: Mapping[str, Rounds]) -> dict[str, float]:
    times = {name: min(fmean(record.milliseconds) for record in rounds) for name, rounds in engines.items()}
    peers = [time for name, time in times.items() if name not in (OURS, OURS_IN_INT8)]
    return times | ({"lead": min(peers) / times[OURS]} if peers and OURS in times else {})


def _costs(results: Results) -> Table:
    table = _table(
        "Start, memory and first sights",
        "The best start and the most memory of any round. First sight: (first call - 1 ms) / later calls.",
        ["stream", "engine"],
        ["load and warm-up, s", "peak MB", "final MB", "first sight, median", "worst"],
    )
    for name, engines in results.items():
        for engine, rounds in engines.items():
            ratios = first_sight_ratios(rounds)
            table.add_row(
                name,
                engine,
                f"{min(record.start_seconds for record in rounds):.2f}",
                f"{max(record.peak_bytes for record in rounds) / 1e6:.0f}",
                f"{max(record.resident_bytes[-1] for record in rounds) / 1e6:.0f}",
                *([f"{median(ratios):.2f}", f"{max(ratios):.2f}"] if ratios else []),
            )
        table.add_section()
    return table


def _table(title: str, caption: str, labels: Sequence[str], figures: Sequence[str]) -> Table:
    table = plain_table(title, caption)
    for heading in (*labels, *figures):
        table.add_column(heading, justify="left" if heading in labels else "right", no_wrap=True)
    return table
