"""What the user asked of the quantizer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dnnlfuse.graph import Origin
from dnnlfuse.model import Model


@dataclass(frozen=True)
class Options:
    dtype: str
    mode: str
    """`full`, `smart` or `weights`."""
    weight_bits: int
    fc_per_channel: bool
    excluded: frozenset[Origin]
    calib_mode: str
    collector: Any
    max_error: float | None
    metric: Callable[[Model], float] | None
