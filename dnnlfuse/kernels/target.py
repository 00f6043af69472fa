"""What a plan is built for."""

from __future__ import annotations

from dataclasses import dataclass

from dnnlfuse.native.library import Native
from dnnlfuse.onednn import cpu


@dataclass(frozen=True)
class Target:
    threads: int
    native: Native | None
    """Our C kernels, if they may be used."""
    bf16: bool = False
    """Whether float layers multiply in bf16."""

    @property
    def is_avx2(self) -> bool:
        """Whether ours may be used, on a CPU for which oneDNN has only its older kernels."""
        return self.native is not None and self.native.isa == "avx2"

    @property
    def has_slow_int8(self) -> bool:
        """And on which an int8 product takes three instructions, for want of VNNI."""
        return self.is_avx2 and not cpu.features().vnni
