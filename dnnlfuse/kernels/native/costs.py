"""Where a C kernel is faster than oneDNN's. No answer depends on these rules by more than rounding.

Each is asked only about a node that its kernel computes right. `tiling` has the costs of Winograd's tiles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dnnlfuse.graph import Graph, Node, Value
from dnnlfuse.graph.queries import (
    depth_of,
    filters_channels_apart,
    is_depthwise,
    is_int8,
    is_layer,
    products_in,
    sums_products,
    window_of,
)
from dnnlfuse.graph.registry import primitive
from dnnlfuse.kernels.native.tiling import Tiling, direct_cost
from dnnlfuse.onednn.platform import Isa
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import derived, example, varies
from dnnlfuse.target import Target

# Below these, there is too little to gain.
FEWEST_PRODUCTS = 400_000
FEWEST_DEPTHWISE_PRODUCTS = 50_000
LEAST_COST_FOR_WINOGRAD = 100_000
# A shallower int8 filter has large codes, and so short runs.
LEAST_INT8_DEPTH = 192
# With fewer rows, or half as many columns, packing a product's operands costs as much as multiplying them.
FEWEST_MATMUL_ROWS = 24

LEAST_SHARED_BYTES = 128 << 10
_LONG_LINE = 4096
_LARGEST_CHEAP_TABLE = 1 << 17
_FEWEST_PLANAR_PIXELS, _LONGEST_PLANAR_STRIDE = 32, 2
IMAGE_CHANNELS = 4
_SHORT_RUN = 8
FEW_NODES, _FEW_ELEMENTS = 24, 1 << 14
_MANY_INT8_NODES = 3 * FEW_NODES  # Each layer brings a quantize and a dequantize node.
FEWEST_STRIP_LINES, _FEWEST_BAND_FILTERS, _MOST_BAND_WINDOWS = 7, 8, 3
BANDED_FROM, _BAND_WEIGHTS = 1.1, 0.5  # Shares of a thread's cache.
# In vector multiplications.
_UNALIGNED_COST, _GATHERING_COST, _LANE_SUM_COST = 1.4, 1.5, 5
_LARGEST_HEAP = 4096
_FEWEST_TOKENS_FOR_WORDS = 96
_CACHED_CELL_BYTES = 512 << 10
# Winograd's method may cost this share of the direct sum. In int8 the direct products are the denser.
_WINOGRAD_SHARE, _INT8_WINOGRAD_SHARE, _VNNI_WINOGRAD_SHARE = 0.9, 0.7, 0.5


def is_a_draw(plan: PlanBuilder, chain: Chain) -> bool:
    """A small step in a short plan is lost in the cost of the call. Then oneDNN is asked first."""
    head = chain.head
    is_small = all(example(value.type.size) <= _FEW_ELEMENTS for value in (*head.operands, head.output))
    has_gains = bool(chain.links) and chain.links[-1].op == "quantize"  # oneDNN would take several steps.
    return is_small and not (sums_products(head) or has_gains or _starts_sooner(plan))


def pass_is_faster(plan: PlanBuilder, operands: Sequence[Value]) -> bool:
    """For one pass over memory. oneDNN keeps what is in its blocks."""
    is_theirs = any(plan.layout_of(value).block for value in operands)
    return plan.target.any_size or (bool(plan.target.microkernels) and not is_theirs)


def copy_is_faster(target: Target, source: Layout, result: Layout) -> bool:
    """oneDNN transposes and dequantizes bytes faster, and only it knows its blocks."""
    if target.any_size:
        return True
    changes = (source.order, source.dtype) != (result.order, result.dtype)
    is_theirs = source.suits_onednn and source.dtype.itemsize == 1 and changes
    return bool(target.microkernels) and not (source.block or result.block or is_theirs)


def copies_are_faster(plan: PlanBuilder, parts: Sequence[Value]) -> bool:
    """Than oneDNN's concat, which keeps the codes of a fixed scale."""
    has_codes = not plan.target.any_size and any(map(plan.fixed_quantization, parts))
    return not has_codes and all(
        copy_is_faster(plan.target, layout, layout) for layout in map(plan.layout_of, parts)
    )


def is_worth_writing_in_place(place: Layout, own: Layout) -> bool:
    """Unless a concatenation has its axes in another order, or leaves a gap after every few elements."""
    shape, strides = example((place.shape, place.strides))
    run = 1
    for axis in reversed(own.order):
        run *= shape[axis] if strides[axis] == run else 1
    return run >= min(_SHORT_RUN, math.prod(shape))


def bands_are_faster(target: Target, between: Value, stages: Sequence[Node]) -> bool:
    """If what passes `between` two would leave the cache, and the weights do not.

    Each thread needs lines enough, since it computes those at its borders again for each window.
    """
    weights = sum(
        weight.nbytes for stage in stages if is_layer(stage) and (weight := stage.operands[1].constant)
    )
    windows = sum(example(window_of(stage).kernel[0]) > 1 for stage in stages[1:])
    is_light = weights <= _BAND_WEIGHTS * target.cache_bytes and windows <= _MOST_BAND_WINDOWS
    return (
        is_light
        and _leaves_the_cache(target, between)
        and all(_suits_bands(target, stage) for stage in stages)
    )


def planes_from_bands_are_faster(target: Target, last: Node) -> bool:
    """For an output: than moving its channels in a pass of its own."""
    is_light = not is_layer(last) or last.operands[1].type.nbytes <= target.cache_bytes
    return is_light and _leaves_the_cache(target, last.output) and _suits_bands(target, last)


def _leaves_the_cache(target: Target, value: Value) -> bool:
    return example(value.type.nbytes) > BANDED_FROM * target.cache_bytes * target.threads


def _suits_bands(target: Target, stage: Node) -> bool:
    batch, filters, lines, _ = example(stage.output.shape)
    is_fixed = not varies(window_of(stage).kernel)
    return (
        is_fixed
        and filters >= _FEWEST_BAND_FILTERS
        and min(batch * lines / target.threads, lines) >= FEWEST_STRIP_LINES
    )


def attention_in_words_is_faster(queries: int, keys: int) -> int:
    """It must repay converting its operands. In a family, each call decides."""
    return derived(_are_many, queries, keys)[0]


def _are_many(*tokens: int) -> tuple[int]:
    return (int(min(tokens) >= _FEWEST_TOKENS_FOR_WORDS),)


def heap_is_faster(count: int) -> bool:
    """Than NumPy's sort."""
    return example(count) <= _LARGEST_HEAP


def recurrent_is_faster(node: Node) -> bool:
    """One thread takes all steps of a sequence, so one direction's hidden weights must stay in its cache.

    oneDNN would expand weights that are in blocks.
    """
    hidden_weight = node.operands[2]
    return (
        bool(hidden_weight.blocks)
        or hidden_weight.type.nbytes // hidden_weight.shape[0] <= _CACHED_CELL_BYTES
    )


def is_faster_at_one_size(graph: Graph, target: Target) -> bool:
    """Than in a plan for any size: what depends on sizes alone is a constant, and oneDNN may have AMX."""
    of_sizes: set[Value] = set()
    for node in graph.nodes:
        if all(value.constant or value in of_sizes for value in node.operands):
            of_sizes.update(node.outputs)
            is_heavy = sums_products(node) or example(node.output.type.size) > _LARGEST_CHEAP_TABLE
            if is_heavy and not primitive(node.op).views:
                return True
    return not onednn_int8_is_slow(target) and any(map(is_int8, graph.nodes))


def _onednn_is_near_peak(target: Target) -> bool:
    """Its int8 kernels for AVX-512 leave little to gain in shallow layers."""
    return target.platform.has_avx512


def onednn_int8_is_slow(target: Target) -> bool:
    """Unless it has instructions that our kernels lack."""
    platform = target.platform
    has_more = platform.has(Isa.AVX512_CORE_AMX) or (platform.has_vnni and not target.kernels_use_vnni)
    return target.any_size or not has_more


def is_faster_in_bf16(target: Target, node: Node) -> bool:
    """Only oneDNN multiplies in bf16."""
    return target.bf16 and is_layer(node) and not (is_int8(node) or node.operands[1].blocks)


def channel_block(graph: Graph, target: Target) -> int:
    """oneDNN's depthwise kernels are faster on blocks. Its dense ones, and ours, take channels last."""
    if target.any_size or target.bf16 or "depthwise" in target.microkernels:
        return 0
    has_depthwise = any(is_depthwise(node) and not is_int8(node) for node in graph.nodes)
    return target.platform.float_lanes if has_depthwise else 0


def direct_is_faster(plan: PlanBuilder, chain: Chain) -> bool:
    layer = chain.head
    if filters_channels_apart(layer):
        return False
    return plan.target.any_size or _packs_much(layer) or _is_large_enough(plan, layer)


def skipping_zeros_is_faster(graph: Graph, layer: Node) -> bool:
    """For a large layer that may have one row, which comes from a relu."""
    x, weight = layer.operands[:2]
    rows = layer.output.type.size // weight.shape[0]
    if layer.op != "fc" or weight.type.nbytes < LEAST_SHARED_BYTES or not (varies(rows) or rows == 1):
        return False
    while (writer := graph.producer(x)) and writer.op in ("reshape", "transpose", "max_pool"):
        x = writer.operands[0]
    return bool(writer and writer.op == "relu")


def planar_is_faster(plan: PlanBuilder, chain: Chain) -> bool:
    """Than `direct`, which has the channels moved last and then gathers windows. It computes whole spans."""
    layer, x = chain.head, chain.head.operands[0]
    is_fed_image = x.shape[1] <= IMAGE_CHANNELS and plan.layout_of(x).matches(Layout.plain(x.type))
    is_wide = (
        example(layer.output.shape[3]) >= _FEWEST_PLANAR_PIXELS
        and window_of(layer).strides[1] <= _LONGEST_PLANAR_STRIDE
    )
    return is_fed_image and is_wide and direct_is_faster(plan, chain)


def dots_are_faster(plan: PlanBuilder, chain: Chain, lanes: int) -> bool:
    """Than `direct`, which multiplies a whole vector of filters, and gathers all windows but pixels."""
    layer = chain.head
    filters, channels, *rows, columns = layer.operands[1].shape
    pixels = example(
        layer.output.shape[-1] if not window_of(layer).is_pointwise else layer.output.type.size // filters
    )
    along_rows = filters * (
        _UNALIGNED_COST * math.prod(rows) * math.ceil(columns * channels / lanes) + _LANE_SUM_COST
    )
    along_filters = (
        depth_of(layer) * (1 if rows in ([], [1]) and columns == 1 else _GATHERING_COST) + _LANE_SUM_COST
    )
    return filters < lanes <= pixels and along_rows < along_filters and direct_is_faster(plan, chain)


def direct_int8_is_faster(plan: PlanBuilder, layer: Node, step: int) -> bool:
    target, (filters, channels, *kernel) = plan.target, layer.operands[1].shape
    if target.any_size or not onednn_int8_is_slow(target):
        return target.any_size
    if target.kernels_use_vnni:  # oneDNN gathers no windows, which a few filters do not repay.
        is_narrow = filters <= target.platform.float_lanes and math.prod(kernel) > 1
        return not (is_narrow and channels > IMAGE_CHANNELS and products_in(layer) >= FEWEST_PRODUCTS)
    suits = depth_of(layer) >= LEAST_INT8_DEPTH or (channels % step > 0 and not _onednn_is_near_peak(target))
    return _is_among_many(plan) or (suits and _is_large_enough(plan, layer))


def planes_of_codes_are_faster(plan: PlanBuilder, layer: Node) -> bool:
    """For a first layer: than moving the image's channels last as it is quantized."""
    is_wide = example(layer.output.shape[3]) >= _FEWEST_PLANAR_PIXELS
    return is_wide and direct_int8_is_faster(
        plan, layer, plan.target.microkernels["direct_int8"].tile.channels
    )


def depthwise_is_faster(plan: PlanBuilder, layer: Node) -> bool:
    target = plan.target
    if target.any_size or not is_int8(layer):
        return target.any_size or _is_large_enough(plan, layer)
    pays = products_in(layer) >= FEWEST_DEPTHWISE_PRODUCTS and not _onednn_is_near_peak(target)
    return target.kernels_use_vnni or _is_among_many(plan) or pays


def _is_among_many(plan: PlanBuilder) -> bool:
    """On AVX2, our shallow int8 layers are as fast as oneDNN's, and start sooner."""
    return len(plan.graph.nodes) > _MANY_INT8_NODES and not _onednn_is_near_peak(plan.target)


def batch_norm_is_faster(target: Target, source: Layout) -> bool:
    """Only on part of a concatenation, which oneDNN would need a copy of."""
    return not (target.any_size or source.is_dense)


def matmul_is_faster(target: Target, node: Node) -> bool:
    if target.any_size:
        return True
    rows, columns = node.output.shape[-2:]
    is_large = products_in(node) >= FEWEST_PRODUCTS and min(rows, 2 * columns) >= FEWEST_MATMUL_ROWS
    return node.output.rank > 2 and is_large


def fastest_tiling(plan: PlanBuilder, layer: Node, options: Sequence[Tiling]) -> Tiling | None:
    """None if Winograd's method would gain too little. A large weight keeps the form that it got first."""
    best, weight = _cheapest_tiling(layer, options), layer.operands[1].constant
    if weight and weight.blocks:  # Transformed, it would not stay small.
        return None
    if not weight or weight.type.nbytes < LEAST_SHARED_BYTES:
        return best
    tile = plan.first_choice(("tile", weight.key), lambda: best and best.tile)
    return next((option for option in options if option.tile == tile), None)


def _cheapest_tiling(layer: Node, options: Sequence[Tiling]) -> Tiling | None:
    if not (best := min(options, key=lambda tiling: tiling.cost, default=None)):
        return None
    int8_share = _VNNI_WINOGRAD_SHARE if best.target.platform.has_vnni else _INT8_WINOGRAD_SHARE
    direct, share = direct_cost(best), int8_share if is_int8(layer) else _WINOGRAD_SHARE
    return best if direct >= LEAST_COST_FOR_WINOGRAD and best.cost <= share * direct else None


def _packs_much(layer: Node) -> bool:
    """oneDNN packs a weight anew for other sizes, and keeps megabytes for a long line. We pack it once."""
    weight = layer.operands[1]
    return (
        bool(weight.blocks)
        or weight.type.nbytes >= LEAST_SHARED_BYTES
        or layer.output.shape[2:][-1:] > (_LONG_LINE,)
    )


def _is_large_enough(plan: PlanBuilder, layer: Node) -> bool:
    fewest = FEWEST_DEPTHWISE_PRODUCTS if filters_channels_apart(layer) else FEWEST_PRODUCTS
    return products_in(layer) >= fewest or (_starts_sooner(plan) and (layer.op == "fc" or not is_int8(layer)))


def _starts_sooner(plan: PlanBuilder) -> bool:
    """Among many steps, or after one of ours, oneDNN takes longer to start than a small step takes to run."""
    latest = next((step for step in reversed(plan.steps) if step.call and step.origins), None)
    return len(plan.graph.nodes) > FEW_NODES or bool(latest and latest.engine == "native")
