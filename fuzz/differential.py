"""Check random graphs, in float and in int8, against REFERENCE: `python -m fuzz.differential`.

They are divided among the instruction sets that this CPU can be held to. A crash is a finding too.
"""

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from typing import Any

from testkit import differential
from testkit.instruction_sets import distinct_limits

_SEEDS_A_PROCESS = 1000


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz.differential", description=__doc__)
    parser.add_argument("--graphs", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=100_000, help="the first seed; the tests use lower ones")
    options = parser.parse_args()
    seeds, limits = range(options.first, options.first + options.graphs), ["ALL", *distinct_limits()]
    outcomes: Counter[str] = Counter()
    for turn, start in enumerate(range(0, len(seeds), _SEEDS_A_PROCESS)):
        os.environ["ONEDNN_MAX_CPU_ISA"] = limit = limits[turn % len(limits)]
        outcomes += _in_processes(seeds[start : start + _SEEDS_A_PROCESS], limit)
        print(f"{outcomes.total()} graphs, the last on {limit}: {dict(outcomes)}", flush=True)
    return 1 if outcomes["wrong"] or outcomes["crashed"] else 0


def _in_processes(seeds: range, limit: str) -> Counter[str]:
    """After a crash, a new process goes on from the next seed."""
    spawn, outcomes = multiprocessing.get_context("spawn"), Counter[str]()
    while rest := seeds[outcomes.total() :]:
        receiver, sender = spawn.Pipe(duplex=False)
        process = spawn.Process(target=_check_each, args=(rest, sender))
        process.start()
        sender.close()
        for seed in rest:
            try:
                outcome, detail = receiver.recv()
            except EOFError:
                outcome, detail = "crashed", "the process died"
            outcomes[outcome] += 1
            if detail:
                print(f"seed {seed} on {limit}: {detail}", flush=True)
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
