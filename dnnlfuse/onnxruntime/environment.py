"""The module's functions: providers, the version, and switches of the whole process."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from dnnlfuse.graph.operators.sampling import seeded

VERSION = "1.32.0"
"""Of the ONNX Runtime whose interface this follows. Programs compare it to find out what they may call."""
CPU_PROVIDER = "CPUExecutionProvider"
_UNSEEDED = nullcontext()
_seeds: Any = None


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"dnnlfuse, with the interface of ONNX Runtime {VERSION}"


def set_seed(seed: int) -> None:
    """From now on, every session's draws follow from this, and not from the seeds in its file."""
    global _seeds
    _seeds = np.random.default_rng(seed % 2**64)


def drawing() -> AbstractContextManager[None]:
    """Around a call, so that each draws other numbers from that one seed."""
    return _UNSEEDED if _seeds is None else seeded(int(_seeds.integers(2**63)))


def set_default_logger_severity(severity: int) -> None:
    """There is no log. What dnnlfuse has to say is a Python warning."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """There is no log."""


def disable_telemetry_events() -> None:
    """There are none."""


def enable_telemetry_events() -> None:
    """There are none."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Only a GPU's providers have any."""
