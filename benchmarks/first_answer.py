"""The process that `benchmarks.startup` times. It imports as little as it can."""

import pickle
import sys
import time

from benchmarks import machine

if __name__ == "__main__":
    engine_type, workload = pickle.load(sys.stdin.buffer)
    engine = engine_type(workload)
    engine.run(workload.feeds)
    answered = time.monotonic()
    for _ in range(2):
        engine.run(workload.feeds)
    print(answered, machine.resident_bytes(), machine.peak_resident_bytes())
