"""Convolution kernels that oneDNN 3.2 may choose, though they are wrong. Its next choice stands in."""

from __future__ import annotations

_THREE_AMX_TILES = [3 * pixels for pixels in range(9, 17)]
_MOST_PADDED_ROWS = 2


def is_faulty(kernel: str, pixels: int, padded_rows: int) -> bool:
    """`pixels` counts those of one image of the result."""
    if kernel == "jit_1x1:avx512_core_amx":  # It writes a fourth tile, beyond the image's end.
        return pixels in _THREE_AMX_TILES
    if kernel == "jit:avx512_core_amx":  # It loses its place among the rows' corrections for a zero point.
        return padded_rows > _MOST_PADDED_ROWS
    return kernel.startswith("jit_bf16_1x1:")  # An odd last channel overwrites its weights in their register.
