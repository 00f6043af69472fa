"""3 x 3 convolutions by Winograd's method, which trades multiplications for larger weights.

A tile of results is a product of polynomials. Both factors are evaluated at a few points, multiplied there,
and interpolated: 36 products give 4 x 4 results, where the direct way takes 144. Smaller tiles save
less, but waste less at the edges and have smaller weights.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dnnlfuse.graph import Array, Builder, Constant, Node, TensorType, Value
from dnnlfuse.graph.queries import (
    is_int8,
    weight_storage,
    window_of,
)
from dnnlfuse.kernels.finish import Finish
from dnnlfuse.kernels.images import image_read, window_sizes
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.panels import in_panels
from dnnlfuse.kernels.proposal import NativeProposal, Read
from dnnlfuse.kernels.requantization import Requantization
from dnnlfuse.kernels.target import Target
from dnnlfuse.kernels.tiling import best_tiling
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn.memory import aligned_bytes
from dnnlfuse.selectors import Chain

# For each side of a tile, its points besides infinity. The C kernels have the same.
_POINTS = {4: (0, 0.625, -0.625, 1.5, -1.5), 3: (0, 1, -1, 2), 2: (0, 1, -1)}
_WHOLE_POINTS = {**_POINTS, 4: (0, 1, -1, 2, -2)}
# In int8: the gain that makes each point's weights whole numbers, and the bits that are left for a result.
_GAINS = {4: (24, 24, 24, 24, 24, 6), 3: (6,) * 5, 2: (2,) * 4}
_RESULT_BITS = {4: 25, 3: 29, 2: 29}


def winograd(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node, (x, weight) = chain.head, chain.head.operands[:2]
    if (
        is_int8(node)
        or not (tiling := best_tiling(node, space.target, _POINTS))
        or not (finish := Finish.of(chain))
    ):
        return
    source, result = image_read(space, x), space.assemblies.layout_for(chain.output)
    weights = in_panels(weight, space.target, tiling.padded_channels, _evaluation(_POINTS[tiling.tile]))
    yield NativeProposal(
        "winograd",
        (*window_sizes(source.layout, result, window_of(node)), *tiling.sizes),
        (source, weights, *finish.reads(Layout.channels_last(result.type), tiling.native.panel)),
        result,
        scratch=tiling.scratch,
        post_ops=finish.names,
        detail=f"{tiling.tile} x {tiling.tile} tiles",
        may_overwrite=finish.addend_before,
    )


def winograd_int8(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node, x = chain.head, chain.head.operands[0]
    if not space.target.has_slow_int8 or x.shape[1] % 16 or not (how := Requantization.of(space, chain)):
        return
    if not (tiling := best_tiling(node, space.target, _exact_tiles(node))):
        return
    source, result = Layout.channels_last(space.layout_of(x).type), Layout.channels_last(chain.output.type)
    yield NativeProposal(
        "winograd_int8",
        (*window_sizes(source, result, window_of(node)), *tiling.sizes),
        (
            Read(x, source),
            _in_16_bits(Value.holding(weight_storage(node).codes), space.target, tiling.tile),
            *how.reads(result, tiling.native.panel),
        ),
        result,
        scratch=tiling.scratch,
        post_ops=how.finish.names,
        detail=f"{tiling.tile} x {tiling.tile} tiles",
        precision="int8",
        may_overwrite=how.finish.addend_before,
    )


def _evaluation(points: Sequence[float], gains: Sequence[float] = (1,)) -> Array:
    """(points of a tile, taps)."""
    # Each point's row is divided by what interpolation would divide by, which spares the kernel that.
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    return np.kron(*[np.array([*rows, [0, 0, 1]]) * np.c_[list(gains)]] * 2).astype(np.float32)


def _exact_tiles(layer: Node) -> Iterator[int]:
    """Those whose results cannot overflow, whatever the input."""
    codes = weight_storage(layer).codes.array()
    filters = codes.reshape(len(codes), -1)
    positive = np.maximum(filters, 0).sum(axis=1)
    largest = 255 * int(np.maximum(positive, positive - filters.sum(axis=1)).max())
    yield from (tile for tile, bits in _RESULT_BITS.items() if largest < 2**bits)


def _in_16_bits(codes: Value, target: Target, tile: int) -> Read:
    """(panels, points, pairs of channels, filters of a panel, channel of the pair)."""
    evaluation = _evaluation(_WHOLE_POINTS[tile], _GAINS[tile]).round()
    floats = in_panels(Builder()("cast", codes, dtype="float32"), target, evaluation=evaluation).value
    assert floats.constant
    panels, points, channels, panel = floats.shape
    type = TensorType((panels, points, channels // 2, panel, 2), np.dtype(np.int16))

    def pair(whole: Array) -> Array:
        paired = aligned_bytes(type.nbytes).view(type.dtype).reshape(type.shape)
        paired[..., 0], paired[..., 1] = whole[:, :, 0::2], whole[:, :, 1::2]
        return paired

    return Read.plain(Value.holding(Constant.derived(type, "pairs", pair, floats.constant)))
