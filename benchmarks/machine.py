"""Describe the machine that a benchmark runs on."""

import os
import platform
import re
from pathlib import Path


def cpu_name() -> str:
    match = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


def has_vnni() -> bool:
    """Without VNNI, int8 kernels add pairs of products in 16 bits, which can saturate."""
    return not {"avx_vnni", "avx512_vnni"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


def has_bf16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()


def resident_bytes() -> int:
    return _status_bytes("VmRSS")


def peak_resident_bytes() -> int:
    """The most memory that this process has held. `getrusage` would count its parent's too."""
    return _status_bytes("VmHWM")


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


def _status_bytes(field: str) -> int:
    kibibytes = re.findall(rf"^{field}:\s*(\d+) kB$", Path("/proc/self/status").read_text(), re.MULTILINE)[0]
    return 1024 * int(kibibytes)
