"""Convolution kernels that oneDNN 3.2 may choose, though they are wrong. Its next choice stands in."""

from __future__ import annotations

import math

from dnnlfuse.onednn.memory import Descriptor

_THREE_AMX_TILES = [3 * pixels for pixels in range(9, 17)]


def is_faulty(kernel: str, result: Descriptor) -> bool:
    if kernel == "jit_1x1:avx512_core_amx":  # It writes a fourth tile, beyond the image's end.
        return math.prod(result.shape[2:]) in _THREE_AMX_TILES
    return kernel.startswith("jit_bf16_1x1:")  # An odd last channel overwrites its weights in their register.
