"""What every pass is given beside the graph."""

from __future__ import annotations

from dataclasses import dataclass, field

from dnnlfuse.backends import Backend
from dnnlfuse.onednn.platform import Platform
from dnnlfuse.selectors import Refusal


@dataclass(frozen=True)
class PassContext:
    backend: Backend
    platform: Platform
    refusals: list[Refusal] = field(default_factory=list)
    """A pass adds what it had to leave undone, for `explain`."""
