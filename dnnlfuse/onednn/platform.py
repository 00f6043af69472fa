"""A release of oneDNN on a kind of CPU."""

from __future__ import annotations

import functools
from enum import IntEnum
from typing import NamedTuple

from dnnlfuse.onednn.library import library, version

Version = tuple[int, ...]


class Isa(IntEnum):
    """Each level is a set of bits that includes those of the levels it builds on."""

    AVX2 = 0x7
    AVX2_VNNI = 0xF
    AVX512_CORE = 0x27
    AVX512_CORE_VNNI = 0x67
    AVX512_CORE_BF16 = 0xE7
    AVX512_CORE_AMX = 0xFE7


class Platform(NamedTuple):
    isa: int
    """As oneDNN sees it, so `ONEDNN_MAX_CPU_ISA` counts."""
    version: Version | None
    """None stands for every release at once."""

    def has(self, level: Isa) -> bool:
        return self.isa & level == level

    @property
    def has_avx512(self) -> bool:
        return self.has(Isa.AVX512_CORE)

    @property
    def has_vnni(self) -> bool:
        """At the widest vectors."""
        return self.has(Isa.AVX512_CORE_VNNI if self.has_avx512 else Isa.AVX2_VNNI)

    @property
    def has_bf16(self) -> bool:
        """Natively. oneDNN emulates it on older CPUs, three times slower than float32."""
        return self.has(Isa.AVX512_CORE_BF16)

    @property
    def float_lanes(self) -> int:
        return 16 if self.has_avx512 else 8


ANY_PLATFORM = Platform(Isa.AVX512_CORE_VNNI, version=None)
"""For what must come out the same everywhere, such as the layers that a model has in int8.

It has the faults that all CPUs share, in every release. A CPU with more runs the affected layers in float.
"""


@functools.cache
def loaded_platform() -> Platform:
    return Platform(library().dnnl_get_effective_cpu_isa(), version())
