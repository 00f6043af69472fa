"""Finding the build of our kernels that suits this CPU."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
from dataclasses import dataclass
from typing import Any

from dnnlfuse.onednn import cpu

NATIVE_VARIABLE = "DNNLFUSE_NATIVE"

_BUILDS = (("avx512", cpu.Isa.AVX512_CORE, 16), ("avx2", cpu.Isa.AVX2, 8))


@dataclass(frozen=True)
class Native:
    isa: str
    lanes: int
    """How many floats a vector holds."""
    library: ctypes.CDLL

    @property
    def panel(self) -> int:
        """How many outputs a product computes at a time."""
        return 2 * self.lanes

    @property
    def rows(self) -> int:
        """And for how many rows."""
        return 12 if self.lanes == 16 else 6

    def function(self, name: str) -> Any:
        """It takes ctypes objects and small integers, and returns 0 for success."""
        return getattr(self.library, name)


def is_switched_on() -> bool:
    return os.environ.get(NATIVE_VARIABLE, "").strip() != "0"


@functools.cache
def native() -> Native | None:
    """None if they were not compiled. oneDNN is loaded first, so both use its OpenMP and its CPU limit."""
    for isa, level, lanes in _BUILDS:
        spec = importlib.util.find_spec(f"{__package__}.kernels_{isa}")
        if cpu.has(level) and spec and spec.origin:
            try:
                return Native(isa, lanes, ctypes.CDLL(spec.origin))
            except OSError:  # Built on another system.
                continue
    return None
