"""Where a C kernel is faster than oneDNN's. No answer depends on these rules by more than rounding.

Each is asked only about a node that its kernel computes right. `tiling` has the costs of Winograd's tiles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnlfuse.graph import Graph, Node
from dnnlfuse.graph.queries import is_depthwise, is_int8, products_in
from dnnlfuse.kernels.native.tiling import Tiling, direct_cost
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.selectors import Chain
from dnnlfuse.target import Target

# Below these, there is too little to gain.
FEWEST_PRODUCTS = 400_000
FEWEST_DEPTHWISE_PRODUCTS = 50_000
LEAST_COST_FOR_WINOGRAD = 100_000
# A shallower int8 filter has large codes, and so short runs.
LEAST_INT8_DEPTH = 192
# With fewer rows, or half as many columns, packing a product's operands costs as much as multiplying them.
FEWEST_MATMUL_ROWS = 24

_IMAGE_CHANNELS = 4
_SHALLOW = 64
# Winograd's method may cost this share of the direct sum. In int8 the direct products are the denser.
_WINOGRAD_SHARE, _INT8_WINOGRAD_SHARE = 0.9, 0.7


def _onednn_is_near_peak(target: Target) -> bool:
    """Its float kernels for AVX-512 leave little to gain. Its others reach two thirds of the peak."""
    return target.platform.has_avx512


def onednn_int8_is_slow(target: Target) -> bool:
    """For want of VNNI, one of its products takes three instructions."""
    return not (_onednn_is_near_peak(target) or target.platform.has_vnni)


def is_faster_in_bf16(target: Target, node: Node) -> bool:
    """Only oneDNN has bf16 kernels. It has none at all for the resizing that we take."""
    return target.bf16 and not is_int8(node) and node.op != "resample"


def channel_block(graph: Graph, target: Target) -> int:
    """oneDNN's depthwise kernels are faster on blocks. Its dense ones, and ours, take channels last."""
    if target.bf16 or ("depthwise" in target.microkernels and not _onednn_is_near_peak(target)):
        return 0
    has_depthwise = any(is_depthwise(node) and not is_int8(node) for node in graph.nodes)
    return target.platform.float_lanes if has_depthwise else 0


def direct_is_faster(plan: PlanBuilder, chain: Chain) -> bool:
    """Near the peak, that leaves an image's few channels, and where writing into a concat spares a copy."""
    layer = chain.head
    if is_depthwise(layer) or not _is_large_enough(plan, layer):
        return False
    if not _onednn_is_near_peak(plan.target):
        return True
    if layer.op != "conv" or layer.attrs.get("groups", 1) > 1 or plan.channel_block:
        return False
    spares_a_copy = not plan.concats.layout_for(chain.output).is_dense
    return layer.operands[0].shape[1] <= _IMAGE_CHANNELS or (spares_a_copy and _depth(layer) <= _SHALLOW)


def direct_int8_is_faster(plan: PlanBuilder, layer: Node, step: int) -> bool:
    suits = _depth(layer) >= LEAST_INT8_DEPTH or layer.operands[1].shape[1] % step > 0
    return onednn_int8_is_slow(plan.target) and suits and _is_large_enough(plan, layer)


def depthwise_is_faster(target: Target, layer: Node) -> bool:
    return not _onednn_is_near_peak(target) and products_in(layer) >= FEWEST_DEPTHWISE_PRODUCTS


def batch_norm_is_faster(source: Layout) -> bool:
    """Only on part of a concatenation, which oneDNN would need a copy of."""
    return not source.is_dense


def matmul_is_faster(target: Target, node: Node) -> bool:
    rows, columns = node.output.shape[-2:]
    is_large = products_in(node) >= FEWEST_PRODUCTS and min(rows, 2 * columns) >= FEWEST_MATMUL_ROWS
    return not _onednn_is_near_peak(target) and node.output.rank > 2 and is_large


def fastest_tiling(layer: Node, options: Sequence[Tiling]) -> Tiling | None:
    """None if Winograd's method would gain too little."""
    if not (best := min(options, key=lambda tiling: tiling.cost, default=None)):
        return None
    direct, share = direct_cost(best), _INT8_WINOGRAD_SHARE if is_int8(layer) else _WINOGRAD_SHARE
    return best if direct >= LEAST_COST_FOR_WINOGRAD and best.cost <= share * direct else None


def _is_large_enough(plan: PlanBuilder, layer: Node) -> bool:
    """A small last layer follows the larger ones before it: oneDNN takes longer to start than to run it."""
    follows_ours = layer.op == "fc" and bool(plan.steps) and plan.steps[-1].engine == "native"
    return follows_ours or products_in(layer) >= FEWEST_PRODUCTS


def _depth(layer: Node) -> int:
    return math.prod(layer.operands[1].shape[1:])
