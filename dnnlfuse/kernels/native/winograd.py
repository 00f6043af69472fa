"""3 x 3 convolutions by Winograd's method, which trades multiplications for larger weights.

A tile of results is a product of polynomials. Both factors are evaluated at a few points, multiplied there,
and interpolated: 36 products give 4 x 4 results, where the direct way takes 144. Smaller tiles save
less, but waste less at the edges and have smaller weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dnnlfuse.graph import Array, Builder, Constant, Node, TensorType, Value
from dnnlfuse.graph.queries import is_int8, weight_storage, window_of
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.images import image_read, window_fields
from dnnlfuse.kernels.native.panels import in_panels
from dnnlfuse.kernels.native.requantization import Requantization, unsigned_codes
from dnnlfuse.kernels.native.slots import Slots, float_bias, with_sums
from dnnlfuse.kernels.native.tiling import Tiling
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.onednn.memory import aligned_bytes
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.selectors import Chain

_TILES = (4, 3, 2)
# In int8: the gain that makes each point's weights whole numbers, and the bits that are left for a result.
_GAINS = {4: (24, 24, 24, 24, 24, 6), 3: (6,) * 5, 2: (2,) * 4}
_RESULT_BITS = {4: 25, 3: 29, 2: 29}
_INT8_CHANNELS = 16  # AVX2 has no quick way to load fewer codes.


def winograd(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, (x, weight), target = chain.head, chain.head.operands[:2], plan.target
    if is_int8(node) or not _applies_to(node):
        return None
    options = [Tiling(kernel, target, tile, weight.shape[1], node.output.shape) for tile in _TILES]
    if not (tiling := costs.fastest_tiling(plan, node, options)):
        return None
    if not (slots := Slots.in_float(epilogue := with_sums(chain), node, target)):
        return None
    source, result = image_read(plan, x), plan.concats.layout_for(chain.output)
    fields = {
        **_shared_fields(node, tiling, source, result),
        "weights": in_panels(weight, target, tiling.padded_channels, _evaluation(tiling)),
        "epilogue": slots.fields(
            target, float_bias(node), Layout.channels_last(result.type), kernel.tile.panel
        ),
    }
    return NativeProposal(
        kernel, fields, result, epilogue.names, _detail(tiling), may_overwrite=slots.overwritable
    )


def winograd_int8(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, x, target = chain.head, chain.head.operands[0], plan.target
    is_right = is_int8(node) and _applies_to(node) and x.shape[1] % _INT8_CHANNELS == 0
    if not (is_right and costs.onednn_int8_is_slow(target)) or not (
        how := Requantization.of(plan, chain, unsigned_codes(plan, x))
    ):
        return None
    codes = weight_storage(node).codes
    options = [
        Tiling(kernel, target, tile, codes.type.shape[1] // 2, node.output.shape)
        for tile in _exact_tiles(codes)
    ]
    if not (tiling := costs.fastest_tiling(plan, node, options)):
        return None
    source, result = Layout.channels_last(plan.layout_of(x).type), Layout.channels_last(chain.output.type)
    fields = {
        **_shared_fields(node, tiling, Read(x, source), result),
        "has_vnni": target.kernels_use_vnni,
        "weights": _in_16_bits(codes, tiling),
        "requantization": how.fields(target, result, kernel.tile.panel),
    }
    return NativeProposal(kernel, fields, result, how.names, _detail(tiling), "int8", how.slots.overwritable)


def _applies_to(layer: Node) -> bool:
    x, weight = layer.operands[:2]
    if weight.shape[1:] != (x.shape[1], 3, 3) or not has_constant_parameters(layer):
        return False
    window = window_of(layer)
    return {*window.strides, *window.dilations} == {1}


def _shared_fields(layer: Node, tiling: Tiling, source: Read, result: Layout) -> Fields:
    window = window_fields(source.layout, result, window_of(layer))
    return {"window": window, "tiling": tiling.fields, "scratch": Scratch(tiling.scratch), "x": source}


def _detail(tiling: Tiling) -> str:
    return f"{tiling.tile} x {tiling.tile} tiles"


def _evaluation(tiling: Tiling, gains: Sequence[float] = (1,)) -> Array:
    """(points of a tile, taps)."""
    near, far = tiling.kernel.tile.near_point, tiling.kernel.tile.far_point
    points = {4: (0, near, -near, far, -far), 3: (0, 1, -1, 2), 2: (0, 1, -1)}[tiling.tile]  # And infinity.
    # Each point's row is divided by what interpolation would divide by, which spares the kernel that.
    rows = [np.array([1, p, p * p]) / math.prod(p - q for q in points if q != p) for p in points]
    return np.kron(*[np.array([*rows, [0, 0, 1]]) * np.c_[list(gains)]] * 2).astype(np.float32)


def _exact_tiles(codes: Constant) -> list[int]:
    """Those whose results cannot overflow, whatever the input."""
    filters = codes.array().reshape(codes.type.shape[0], -1)
    magnitudes = np.abs(filters, dtype=np.int16).sum(axis=1, dtype=np.int32)
    # A filter's weights of the heavier sign sum to half of this.
    largest = 255 * int((magnitudes + np.abs(filters.sum(axis=1, dtype=np.int32))).max()) // 2
    return [tile for tile in _TILES if largest < 2 ** _RESULT_BITS[tile]]


def _in_16_bits(codes: Constant, tiling: Tiling) -> Read:
    """(panels, points, pairs of channels, filters of a panel, channel of the pair)."""
    evaluation = _evaluation(tiling, _GAINS[tiling.tile]).round()
    whole = Builder()("cast", Value.holding(codes), dtype="float32")
    floats = in_panels(whole, tiling.target, 2 * tiling.padded_channels, evaluation).value
    assert floats.constant
    panels, points, channels, panel = floats.shape
    type = TensorType((panels, points, channels // 2, panel, 2), np.dtype(np.int16))

    def pair(whole: Array) -> Array:
        paired = aligned_bytes(type.nbytes).view(type.dtype).reshape(type.shape)
        paired[..., 0], paired[..., 1] = whole[:, :, 0::2], whole[:, :, 1::2]
        return paired

    return Read.plain(Value.holding(Constant.derived(type, "pairs", pair, floats.constant)))
