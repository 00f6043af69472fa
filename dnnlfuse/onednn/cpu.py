"""What the processor offers, as oneDNN sees it (so `ONEDNN_MAX_CPU_ISA` counts)."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from dnnlfuse.onednn.library import library


class Isa(IntEnum):
    """Each level is a set of bits that includes those of the levels it builds on."""

    AVX2 = 0x7
    AVX2_VNNI = 0xF
    AVX512_CORE = 0x27
    AVX512_CORE_VNNI = 0x67
    AVX512_CORE_BF16 = 0xE7


def has(level: Isa) -> bool:
    return bool(library().dnnl_get_effective_cpu_isa() & level == level)


def has_bf16() -> bool:
    """Natively. oneDNN emulates it on older CPUs, three times slower than float32."""
    return has(Isa.AVX512_CORE_BF16)


def float_lanes() -> int:
    """How many float32 values one vector register holds."""
    return 16 if has(Isa.AVX512_CORE) else 8


@dataclass(frozen=True)
class Features:
    """What decides whether an int8 kernel is right. The defaults are those of a CPU with no such faults."""

    avx512: bool = True
    vnni: bool = True

    def miscomputes_pointwise(self, pixels: int) -> bool:
        """The int8 1 x 1 kernel for AVX-512 without VNNI is wrong on some very small maps."""
        return self.avx512 and not self.vnni and 1 < pixels < 8


def features() -> Features:
    avx512 = has(Isa.AVX512_CORE)
    return Features(avx512, has(Isa.AVX512_CORE_VNNI if avx512 else Isa.AVX2_VNNI))
