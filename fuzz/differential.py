"""Check random graphs at changing shapes, in float and in int8: `python -m fuzz.differential`.

They are divided among the instruction sets that this CPU can be held to, and among OpenMP's limits. A crash
is a finding too.
"""

import argparse
import multiprocessing
import os
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import dnnlfuse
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
    parser.add_argument("--graphs", type=int, default=4_000)
    parser.add_argument("--first", type=int, default=100_000, help="the first seed; the tests use lower ones")
    parser.add_argument("--seeds", type=int, nargs="+", help="run these alone")
    options = parser.parse_args()
    seeds = options.seeds or range(options.first, options.first + options.graphs)
    outcomes: Counter[str] = Counter()
    for some, variables in _shares(seeds):
        outcomes += in_processes(some, variables)
        print(f"{outcomes['graphs']} graphs, the last with {variables}", flush=True)
    for kind in dict.fromkeys(["graphs", "wrong", "crashed", *outcomes]):
        print(f"{outcomes[kind]:9,} {kind}")
    return 1 if outcomes["wrong"] or outcomes["crashed"] else 0


def _shares(seeds: Sequence[int]) -> Iterator[tuple[list[int], dict[str, str]]]:
    """The seeds and the variables of each process. A seed picks its variables, so it can be run alone."""
    settings = [
        {"ONEDNN_MAX_CPU_ISA": isa, **limit} for isa in ("ALL", *distinct_limits()) for limit in OPENMP_LIMITS
    ]
    groups = defaultdict(list)
    for seed in seeds:
        groups[tuple(random.Random(f"settings {seed}").choice(settings).items())].append(seed)
    for variables, group in groups.items():
        for start in range(0, len(group), _MOST_SEEDS_A_PROCESS):
            yield group[start : start + _MOST_SEEDS_A_PROCESS], dict(variables)


def in_processes(seeds: Sequence[int], variables: dict[str, str]) -> Counter[str]:
    """After a crash, a new process goes on from the next seed."""
    spawn, outcomes = multiprocessing.get_context("spawn"), Counter[str]()
    while rest := seeds[outcomes["graphs"] :]:
        receiver, sender = spawn.Pipe(duplex=False)
        process = spawn.Process(target=_check_each, args=(rest, sender))
        # NumPy's own pool would spin beside OpenMP's.
        with mock.patch.dict(os.environ, variables, OPENBLAS_NUM_THREADS="1"):
            process.start()
        sender.close()
        for seed in rest:
            try:
                counts, detail = receiver.recv()
            except EOFError:
                counts, detail = {"crashed": 1}, "the process died"
            outcomes.update(counts, graphs=1)
            if detail:
                print(f"seed {seed} with {variables}: {detail}", flush=True)
            if "crashed" in counts:
                break
        process.join()
    return outcomes


def _check_each(seeds: Sequence[int], sender: Any) -> None:
    for seed in seeds:
        try:
            sender.send((differential.check(seed), ""))
        except (AssertionError, dnnlfuse.Error) as error:
            sender.send(({"wrong": 1}, str(error)))


if __name__ == "__main__":
    sys.exit(main())
