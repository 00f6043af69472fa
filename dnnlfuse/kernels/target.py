"""What a plan is built for."""

from __future__ import annotations

from dataclasses import dataclass

from dnnlfuse.native.library import Native


@dataclass(frozen=True)
class Target:
    threads: int
    native: Native | None
    """Our C kernels, if they may be used."""
