"""Wrong convolution kernels that some release of oneDNN chooses. Its next choice stands in."""

from __future__ import annotations

import math

from dnnlfuse.onednn.attributes import Attributes
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.onednn.sliding import Sliding

_AMX_ROW = 64
_THREE_AMX_TILES = [3 * pixels for pixels in range(9, 17)]


def is_faulty(
    kernel: str, weights: Descriptor, result: Descriptor, sliding: Sliding, attributes: Attributes
) -> bool:
    family, _, instructions = kernel.partition(":")
    match family, instructions.endswith("amx"):
        case "jit_bf16_1x1", _:  # 3.2 loads an odd last channel into the register that holds its weights.
            return True
        case "jit_1x1", True:  # 3.2 writes a fourth tile, beyond the image's end.
            return math.prod(result.shape[2:]) in _THREE_AMX_TILES
        case "jit", True:  # 3.2 loses its place among the padded rows' corrections for a zero point.
            return attributes.has_source_zero_point and sliding.padded_rows > 1
        case "brgconv", True:  # 3.2 folds a stride into the channels, but not into their padded weights.
            channels, width = weights.shape[1 - len(result.shape)], weights.shape[-1]
            return math.gcd(width, sliding.strides[-1]) > 1 and channels % _AMX_ROW != 0
        case "brg_conv_fwd", _:  # 3.13 gets the correction for a zero point wrong in groups.
            is_grouped = len(weights.shape) > len(result.shape)
            return attributes.has_source_zero_point and is_grouped
    return False
