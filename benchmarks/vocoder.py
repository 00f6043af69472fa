"""Whether a vocoder's memory levels off as new lengths keep coming: `python -m benchmarks.vocoder`."""

import argparse
import itertools
import math
import random
from collections.abc import Mapping
from statistics import fmean

import numpy as np
from rich.table import Table

from benchmarks import machine
from benchmarks.engines.dnnlfuse import DnnlfuseEngine
from benchmarks.engines.onnxruntime import OnnxRuntimeEngine
from benchmarks.onnx_files import MissingModelError, add_zoo_option, exported, sample_feeds
from benchmarks.options import positive
from benchmarks.report import OURS, plain_table, print_table
from benchmarks.streams.traffic import Utterances
from benchmarks.streams.turns import Entrant, serve
from benchmarks.streams.worker import Record
from benchmarks.workload import Workload

_ENGINES = {"onnxruntime": OnnxRuntimeEngine, OURS: DnnlfuseEngine}
_READINGS = 10
_SHORTEST = 8


def main() -> None:
    options = _parse_options()
    try:
        file = exported(options.zoo, "piper")
    except MissingModelError as error:
        raise SystemExit(f"error: {error}") from None
    phonemes = sample_feeds(file)["input"][0]
    workload = Workload(feeds={}, threads=options.threads, onnx_file=file)
    entrants = {name: Entrant(_ENGINES[name], workload) for name in options.engines}

    stretches, no_warm_up = _stretches(options.calls, options.longest), Utterances([], phonemes)
    served = serve(entrants, no_warm_up, Utterances(stretches, phonemes))
    largest = stretches[np.argmax(served.answers[options.engines[0]])]
    alone = serve(entrants, no_warm_up, Utterances([largest], phonemes))
    print_table(_table(served.records, alone.records, options.calls))


def _stretches(calls: int, longest: int) -> list[range]:
    """A length comes again only after all have come. Each starts elsewhere, on a phoneme and not a blank."""
    rng, every = random.Random(0), range(min(_SHORTEST, longest), longest + 1)
    lengths = itertools.islice(itertools.cycle(rng.sample(every, len(every))), calls)
    return [range(2 * call, 2 * call + length) for call, length in enumerate(lengths)]


def _table(served: Mapping[str, Record], alone: Mapping[str, Record], calls: int) -> Table:
    table = plain_table(f"{machine.cpu_name()}, Piper", "Alone: a fresh process that makes only that call.")
    table.add_column("")
    for name in served:
        table.add_column(name, justify="right")

    def add_memory(label: str, sizes: list[int]) -> None:
        table.add_row(label, *(f"{size / 1e6:.0f}" for size in sizes))

    for done in sorted({math.ceil(calls * reading / _READINGS) for reading in range(1, _READINGS + 1)}):
        add_memory(f"MB after call {done}", [record.resident_bytes[done - 1] for record in served.values()])
    add_memory("peak MB", [record.peak_bytes for record in served.values()])
    table.add_section()
    add_memory("MB after the largest call alone", [record.resident_bytes[-1] for record in alone.values()])
    add_memory("peak MB of the largest call alone", [record.peak_bytes for record in alone.values()])
    ratios = (served[name].peak_bytes / alone[name].peak_bytes for name in served)
    table.add_row("peak over that peak", *(f"{ratio:.2f}" for ratio in ratios))
    table.add_section()
    table.add_row("mean ms a call", *(f"{fmean(record.milliseconds):.0f}" for record in served.values()))
    return table


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.vocoder",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--engines", nargs="+", choices=_ENGINES, default=list(_ENGINES), help="who races")
    add_zoo_option(parser)
    add("--calls", type=positive, default=500, help="utterances")
    add("--longest", type=positive, default=512, help="the most ids in an utterance")
    add("--threads", type=positive, default=machine.usable_cpus(), help="threads for each engine")
    return parser.parse_args()


if __name__ == "__main__":
    main()
