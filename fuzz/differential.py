"""Check random graphs, in float and in int8, against REFERENCE: `python -m fuzz.differential`.

They are divided among the instruction sets that this CPU can be held to, and among OpenMP's limits. A crash
is a finding too.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import sys
from collections import Counter
from typing import Any
from unittest import mock

from testkit.kernels import differential
from testkit.kernels.instruction_sets import distinct_limits

_MOST_SEEDS_A_PROCESS = 500
# A process reads these as it starts. Half of the graphs run with none.
OPENMP_LIMITS: list[dict[str, str]] = [
    {"OMP_THREAD_LIMIT": "1"},
    {"OMP_THREAD_LIMIT": "3"},
    {"OMP_DYNAMIC": "true"},
    {"OMP_MAX_ACTIVE_LEVELS": "0"},
    *[{}] * 4,
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz.differential", description=__doc__)
    parser.add_argument("--graphs", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=100_000, help="the first seed; the tests use lower ones")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.graphs)
    settings = [
        {"ONEDNN_MAX_CPU_ISA": isa, **limit} for isa in ("ALL", *distinct_limits()) for limit in OPENMP_LIMITS
    ]
    share = min(math.ceil(len(seeds) / len(settings)), _MOST_SEEDS_A_PROCESS)
    outcomes: Counter[str] = Counter()
    for start, variables in zip(range(0, len(seeds), share), itertools.cycle(settings)):
        outcomes += in_processes(seeds[start : start + share], variables)
        print(f"{outcomes.total()} graphs, the last with {variables}: {dict(outcomes)}", flush=True)
    return 1 if outcomes["wrong"] or outcomes["crashed"] else 0


def in_processes(seeds: range, variables: dict[str, str]) -> Counter[str]:
    """After a crash, a new process goes on from the next seed."""
    spawn, outcomes = multiprocessing.get_context("spawn"), Counter[str]()
    while rest := seeds[outcomes.total() :]:
        receiver, sender = spawn.Pipe(duplex=False)
        process = spawn.Process(target=_check_each, args=(rest, sender))
        with mock.patch.dict(os.environ, variables):
            process.start()
        sender.close()
        for seed in rest:
            try:
                outcome, detail = receiver.recv()
            except EOFError:
                outcome, detail = "crashed", "the process died"
            outcomes[outcome] += 1
            if detail:
                print(f"seed {seed} with {variables}: {detail}", flush=True)
            if outcome == "crashed":
                break
        process.join()
    return outcomes


def _check_each(seeds: range, sender: Any) -> None:
    for seed in seeds:
        try:
            sender.send(("within rounding" if differential.check(seed) else "equal", ""))
        except AssertionError as error:
            sender.send(("wrong", str(error)))


if __name__ == "__main__":
    sys.exit(main())
