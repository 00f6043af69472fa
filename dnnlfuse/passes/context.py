"""What every pass is given beside the graph."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from dnnlfuse.backends import Backend
from dnnlfuse.onednn.platform import Platform
from dnnlfuse.selectors import Refusal


@dataclass(frozen=True)
class PassContext:
    backend: Backend
    platform: Platform
    microkernels: Collection[str] = ()
    """The names of those of our C kernels that may be used."""
    refusals: list[Refusal] = field(default_factory=list)
    """A pass adds what it had to leave undone, for `explain`."""
