"""What is installed, and what this machine offers."""

from __future__ import annotations

import os
import platform
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from dnnlfuse.backends import Backend
from dnnlfuse.capacity import memory_limit, usable_cpus
from dnnlfuse.errors import Error
from dnnlfuse.native.library import is_switched_on, native
from dnnlfuse.onednn import library
from dnnlfuse.onednn.platform import Isa, loaded_platform
from dnnlfuse.onednn.threads import default_thread_count
from dnnlfuse.reports.environment import Environment

_EXTRAS = ("onnx", "pillow", "ray", "mxnet")
_SWITCHES = (
    *("DNNLFUSE_", "OMP_", "GOMP_", "ONEDNN_", "DNNL_"),
    *("MXNET_SUBGRAPH_", "MXNET_DISABLE_", "MXNET_ONEDNN_", "MXNET_MKLDNN_", "MXNET_DNNL_"),
)


def info() -> Environment:
    """Versions, CPU features and threads. What is amiss with the installation is reported, not raised."""
    facts: dict[str, Any] = {
        "dnnlfuse": sys.modules["dnnlfuse"].__version__,  # Importing the top package would make a cycle.
        "python": platform.python_version(),
        "numpy": np.__version__,
        **{name: _installed(name) for name in _EXTRAS},
        "system": platform.platform(),
        "cpu": _cpu_name(),
        "usable_cpus": usable_cpus(),
        "threads": default_thread_count(),
        "memory_bytes": memory_limit(),
        **dict.fromkeys(("onednn", "onednn_path", "cpu_features", "native_kernels", "backend")),
        "variables": {name: text for name, text in sorted(os.environ.items()) if name.startswith(_SWITCHES)},
        "problems": [],
    }
    for find in (_onednn, lambda: {"backend": Backend.named(None).name}):
        try:
            facts |= find()
        except Error as error:
            facts["problems"].append(str(error))
    return Environment(facts)


def _onednn() -> dict[str, Any]:
    kernels = native() if is_switched_on() else None
    return {
        "onednn": ".".join(map(str, library.version())),
        "onednn_path": str(library.library_path()),
        "cpu_features": [level.name.lower() for level in Isa if loaded_platform().has(level)],
        "native_kernels": kernels and kernels.isa,
    }


def _installed(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _cpu_name() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text(errors="replace").splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
