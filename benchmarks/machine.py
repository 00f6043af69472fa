"""Describe the machine that a benchmark runs on."""

import os
import platform
import re
from pathlib import Path


def cpu_name() -> str:
    match = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))
