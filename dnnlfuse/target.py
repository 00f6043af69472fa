"""What a plan is built for. Passes, selectors and kernels ask this value, and never the machine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from dnnlfuse.native.library import Microkernel, native
from dnnlfuse.onednn.platform import Isa, Platform, loaded_platform

_VNNI = {"avx2": Isa.AVX2_VNNI, "avx512": Isa.AVX512_CORE_VNNI}


@dataclass(frozen=True)
class Target:
    platform: Platform
    threads: int
    microkernels: Mapping[str, Microkernel]
    """Those of our C kernels that may be used."""
    bf16: bool = False
    """Whether float layers multiply in bf16."""
    any_size: bool = False
    """Whether the plan is to hold for a family of shapes. oneDNN compiles for one."""
    cache_bytes: int = 256 << 10
    """How much of one job's data stays in the second-level cache."""

    @property
    def kernels_use_vnni(self) -> bool:
        kernel = self.microkernels.get("direct_int8")
        return bool(kernel and kernel.tile.vnni and self.platform.has(_VNNI[kernel.isa]))

    @classmethod
    def of_this_machine(cls, threads: int, with_c_kernels: bool, wants_bf16: bool) -> Target:
        platform, build = loaded_platform(), native() if with_c_kernels else None
        return cls(platform, threads, build.microkernels if build else {}, wants_bf16 and platform.has_bf16)
