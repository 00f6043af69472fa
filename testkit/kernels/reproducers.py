"""Running the reproducer of one of oneDNN's faults, with its row in force or with the table lifted."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np

from dnnlfuse import Error
from dnnlfuse.onednn import faults, leak
from dnnlfuse.onednn.fault import Fault, Remedy
from dnnlfuse.onednn.primitive import Primitive
from dnnlfuse.onednn.threads import ThreadCount
from testkit.graphs.serving import ROOT, resident_bytes
from testkit.kernels.primitives import Trial

HARMLESS = ("right", "no kernel")

_MOST_SECONDS = 60
_MOST_BYTES = 4 << 30
_COMPILATIONS = 200
_MOST_BYTES_A_COMPILATION = 2048


def outcome(fault: Fault, lifted: bool) -> str:
    """One of `HARMLESS`, or what went wrong. It runs in a process of its own, on the reproducer's ISA."""
    variables = {"ONEDNN_MAX_CPU_ISA": fault.reproducer.isa.name, "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0"}
    command = [sys.executable, "-m", __name__, fault.name, *["lifted"] * lifted]
    try:
        done = subprocess.run(
            command,
            cwd=ROOT,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=_MOST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return "hung"
    assert done.returncode <= 0, done.stderr
    return "crashed" if done.returncode else done.stdout.strip()


def _run(fault: Fault, lifted: bool) -> str:
    trial = Trial(fault.reproducer)
    if lifted and fault.kernel:
        trial.advance_to(fault.kernel)
    if not trial.found:
        return "no kernel"
    if fault.remedy is Remedy.LIMIT_COMPILATIONS and _leaks(fault):
        return "leaked"
    if fault.remedy is Remedy.MASK_SIGNALS:
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
    expected, reproducer = trial.expected.astype(np.float32), fault.reproducer
    slack = reproducer.tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    is_right = all(
        np.allclose(found, expected, rtol=0, atol=slack) for found in trial.results(reproducer.runs)
    )
    signal.setitimer(signal.ITIMER_REAL, 0)
    return "right" if is_right else "wrong"


def _leaks(fault: Fault) -> bool:
    """In a process that has reached its limit of compilations."""
    leak.compilations, sizes = leak.MOST_COMPILATIONS, []
    for _ in range(2):  # The first round warms the allocators.
        for _ in range(_COMPILATIONS):
            Primitive(Trial(fault.reproducer).found)
        sizes.append(resident_bytes())
    return sizes[1] - sizes[0] > _COMPILATIONS * _MOST_BYTES_A_COMPILATION


def main(name: str, lifted: bool) -> str:
    [fault] = [fault for fault in faults.FAULTS if fault.name == name]
    faults.FAULTS = () if lifted else faults.FAULTS
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        with ThreadCount(fault.reproducer.threads):
            return _run(fault, lifted)
    except (Error, MemoryError):
        return "failed"


if __name__ == "__main__":
    print(main(sys.argv[1], lifted=len(sys.argv) > 2))
