"""Show how load and plan time and memory grow with the graph: `python -m benchmarks.scaling`."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.table import Table

import dnnlfuse
from benchmarks import machine
from benchmarks.report import print_table
from testkit.graphs.large_graphs import GRAPHS, write_graph

_WARM_UP_NODES = 12


class Cost(NamedTuple):
    load_seconds: float
    plan_seconds: float
    """The first call, which plans, packs the weights and runs once."""
    mebibytes: float
    """By how much the process's peak grew."""


def measure(kind: str, nodes: int) -> Cost:
    """In a fresh process, so that the peak is this graph's own."""
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name, "small"), Path(name, "large")
        write_graph(small, kind, _WARM_UP_NODES)
        feeds = write_graph(large, kind, nodes)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_cost, small, large, feeds).result()


def _cost(small: Path, large: Path, feeds: dict[str, np.ndarray]) -> Cost:
    dnnlfuse.load(small, threads=1).run(feeds)
    peak, start = machine.peak_resident_bytes(), time.perf_counter()
    model = dnnlfuse.load(large, threads=1)
    loaded = time.perf_counter()
    model.run(feeds)
    return Cost(loaded - start, time.perf_counter() - loaded, (machine.peak_resident_bytes() - peak) / 2**20)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--nodes", nargs=2, type=int, default=[2000, 20000], help="the two sizes to compare")
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS), help="by default, all")
    options = parser.parse_args()
    if min(options.nodes) < _WARM_UP_NODES:
        parser.error(f"--nodes must be {_WARM_UP_NODES} or more")

    table = Table("Graph", "Nodes", "Load, s", "Plan, s", "Memory, MiB", caption=machine.cpu_name())
    for kind in options.graphs:
        first, second = costs = [measure(kind, nodes) for nodes in options.nodes]
        for nodes, cost in zip(options.nodes, costs, strict=True):
            table.add_row(kind, f"{nodes:,}", *(f"{figure:.2f}" for figure in cost))
        pairs = [options.nodes, *zip(first, second, strict=True)]
        table.add_row("growth", *(f"{b / a:.1f}x" if a else "-" for a, b in pairs), end_section=True)
    print_table(table)


if __name__ == "__main__":
    main()
