"""Race ONNX Runtime and OpenVINO on shapes that change: `python -m benchmarks.streams`."""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks import machine, runner
from benchmarks.agreement import stream_difference
from benchmarks.engines.dnnlfuse import save_int8
from benchmarks.engines.registry import ENGINES
from benchmarks.onnx_files import MissingModelError, add_zoo_option
from benchmarks.options import positive
from benchmarks.report import OURS, print_table
from benchmarks.streams.report import OURS_IN_INT8, tables
from benchmarks.streams.rows import ROWS, Counts, Row
from benchmarks.streams.turns import Entrant, serve
from benchmarks.streams.worker import Record
from benchmarks.workload import Workload

_ORACLE = "onnxruntime"
_ENGINES = [_ORACLE, "openvino", OURS, OURS_IN_INT8]


def main() -> int:
    """Return 1 if a float answer differs from ONNX Runtime's, and otherwise 0."""
    options = _parse_options()
    counts = Counts(options.calls, options.tokens, options.first_sights)
    results, failures = {}, []
    for name in options.rows:
        try:
            row = ROWS[name](options.zoo, counts)
        except MissingModelError as error:
            print(f"Skipping {name}: {error}", file=sys.stderr)
            continue
        print(f"Racing {name}", file=sys.stderr)
        results[name], differences = _race(row, options)
        failures += [f"{name}: {difference}" for difference in differences]

    if not results:
        raise SystemExit("error: every row was skipped")
    for table in tables(results, f"{machine.cpu_name()}, {options.threads} threads"):
        print_table(table)
    if _ORACLE not in options.engines:
        print(f"Without {_ORACLE}, no answer was checked.", file=sys.stderr)
    for failure in dict.fromkeys(failures):
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0


def _race(row: Row, options: argparse.Namespace) -> tuple[dict[str, list[Record]], list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        entrants = _entrants(row, options, Path(folder))
        records: dict[str, list[Record]] = {name: [] for name in entrants}
        checked = (
            entrants.keys() - {_ORACLE, OURS_IN_INT8} if _ORACLE in entrants and row.is_checked else set()
        )
        differences = []
        for _ in range(options.rounds if entrants else 0):
            served = serve(entrants, row.warm_up, row.stream)
            for name, record in served.records.items():
                records[name].append(record)
            for name in sorted(checked):
                if difference := stream_difference(served.answers[name], served.answers[_ORACLE]):
                    differences.append(f"{name} and {_ORACLE} {difference}")
    return records, differences


def _entrants(row: Row, options: argparse.Namespace, folder: Path) -> dict[str, Entrant]:
    workload = Workload(feeds={}, threads=options.threads, onnx_file=row.file)
    entrants = {
        name: Entrant(ENGINES[name], workload, row.unseen if name == OURS else None)
        for name in _ENGINES
        if name in options.engines and name != OURS_IN_INT8
    }
    if OURS_IN_INT8 in options.engines and row.calibration:
        # A server loads a saved file, so quantizing counts toward neither its start nor its memory.
        file = folder / "int8.dnnlfuse"
        with runner.own_process() as process:
            process.submit(save_int8, replace(workload, calibration=row.calibration), file).result()
        entrants[OURS_IN_INT8] = Entrant(ENGINES[OURS], replace(workload, saved_file=file), row.unseen)
    return entrants


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.streams",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="which streams")
    add("--engines", nargs="+", choices=_ENGINES, default=_ENGINES, help="who races")
    add_zoo_option(parser)
    add("--rounds", type=positive, default=3, help="repeats, each with fresh processes")
    add("--calls", type=positive, default=Counts.calls, help="sentences or pictures in a stream")
    add("--tokens", type=positive, default=Counts.tokens, help="calls after a decoder's prompt")
    add("--first-sights", type=positive, default=Counts.first_sights, help="new shapes after the stream")
    add("--threads", type=positive, default=machine.usable_cpus(), help="threads for each engine")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
