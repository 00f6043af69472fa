"""The order of the passes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from enum import Enum, auto

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph, Origin
from dnnlfuse.graph.queries import is_layer
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.onednn.platform import ANY_PLATFORM
from dnnlfuse.passes.activations import recognise_activations
from dnnlfuse.passes.attention import recognise_attention
from dnnlfuse.passes.blocks import keep_blocks
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.deconvolution import deconvolve_by_phases, flip_unstrided_deconvolutions
from dnnlfuse.passes.enlarging import enlarge_by_views
from dnnlfuse.passes.fold_affine import fold_affine
from dnnlfuse.passes.grouped_norms import recognise_grouped_norms
from dnnlfuse.passes.half import widen_half
from dnnlfuse.passes.indices import widen_indices
from dnnlfuse.passes.integer_products import (
    add_integer_biases_in_float,
    narrow_integer_products,
    use_layers_for_quantized_products,
)
from dnnlfuse.passes.layer_norm import recognise_layer_norms, recognise_rms_norms
from dnnlfuse.passes.linear import compose_layers, compose_neighbours, project_before_enlarging
from dnnlfuse.passes.product_scales import scale_after_products
from dnnlfuse.passes.resampling import resample_axis_by_axis
from dnnlfuse.passes.rotary import recognise_rotary_embeddings
from dnnlfuse.passes.siblings import merge_siblings
from dnnlfuse.passes.simplify import (
    merge_clamps,
    remove_copies,
    remove_idle_nodes,
    use_layers_for_products,
    use_scalar_forms,
)
from dnnlfuse.passes.strides import skip_discarded_pixels
from dnnlfuse.passes.windows import (
    activate_before_views,
    fold_pads,
    fold_pads_into_averages,
    pool_before_pointwise,
)
from dnnlfuse.selectors import Support
from dnnlfuse.selectors.int8 import select_int8

Pass = Callable[[Graph, PassContext], Graph]


class Purpose(Enum):
    LOWERING = auto()
    """It brings nodes to a form that has kernels, so it runs even on a backend that fuses nothing."""
    CANONICAL = auto()
    """It gives each thing one spelling, for any batch and image size. The quantizer runs these too."""
    SPEED = auto()
    """It spares work, and its result may hold for the graph's own sizes only."""
    OWN_KERNELS = auto()
    """It gives a form that only our C kernels run well. Without them, the nodes stay for oneDNN."""


def _select_int8(graph: Graph, context: PassContext) -> Graph:
    selected, refusals = select_int8(Support(graph, context.backend, context.platform))
    context.refusals.extend(refusals)
    # What reads only dequantized constants can be folded now.
    return graph if selected is graph else specialize(selected, [item.value.type for item in graph.inputs])


PIPELINE: tuple[tuple[Pass, Purpose], ...] = (
    (widen_half, Purpose.LOWERING),
    (add_integer_biases_in_float, Purpose.LOWERING),
    (narrow_integer_products, Purpose.LOWERING),
    (use_layers_for_quantized_products, Purpose.LOWERING),
    (keep_blocks, Purpose.LOWERING),
    (_select_int8, Purpose.LOWERING),
    (resample_axis_by_axis, Purpose.LOWERING),
    (remove_copies, Purpose.CANONICAL),
    (fold_pads, Purpose.CANONICAL),
    (use_scalar_forms, Purpose.CANONICAL),
    (use_layers_for_products, Purpose.CANONICAL),
    (merge_clamps, Purpose.CANONICAL),
    (recognise_activations, Purpose.CANONICAL),
    (recognise_layer_norms, Purpose.CANONICAL),
    (fold_affine, Purpose.CANONICAL),
    (fold_pads_into_averages, Purpose.SPEED),
    (activate_before_views, Purpose.SPEED),
    (project_before_enlarging, Purpose.SPEED),
    (compose_layers, Purpose.SPEED),
    (remove_idle_nodes, Purpose.SPEED),
    (scale_after_products, Purpose.SPEED),
    (merge_siblings, Purpose.SPEED),
    (enlarge_by_views, Purpose.OWN_KERNELS),
    (widen_indices, Purpose.OWN_KERNELS),
    (recognise_rms_norms, Purpose.OWN_KERNELS),
    (recognise_grouped_norms, Purpose.OWN_KERNELS),
    (recognise_rotary_embeddings, Purpose.OWN_KERNELS),
    (recognise_attention, Purpose.OWN_KERNELS),
    (remove_idle_nodes, Purpose.OWN_KERNELS),
    (pool_before_pointwise, Purpose.SPEED),
    (skip_discarded_pixels, Purpose.SPEED),
    (flip_unstrided_deconvolutions, Purpose.OWN_KERNELS),
    (deconvolve_by_phases, Purpose.LOWERING),
)


def optimize(graph: Graph, context: PassContext) -> Graph:
    """From a specialized graph to the one that is lowered."""
    purposes = set(Purpose) if context.microkernels else set(Purpose) - {Purpose.OWN_KERNELS}
    return _run(graph, context, purposes if context.backend.fuses else {Purpose.LOWERING})


def canonicalize(graph: Graph, backend: Backend) -> Graph:
    """For the quantizer. The result takes any batch and image size."""
    context = PassContext(backend, ANY_PLATFORM)
    graph = _run(widen_half(graph, context), context, {Purpose.CANONICAL})
    return pool_before_pointwise(compose_neighbours(graph, context), context) if backend.fuses else graph


def layers_spared_in_float(graph: Graph, backend: Backend) -> set[Origin]:
    """Those whose multiplications a pass would mostly spare, but only while they are in float."""
    context = PassContext(backend, ANY_PLATFORM)
    typed = specialize(graph, [item.value.type for item in graph.inputs], unrolls=False)
    if typed.awaited or not backend.fuses or not all(node.output.known_type for node in typed.nodes):
        return set()
    typed = resample_axis_by_axis(typed, context)
    rewritten = compose_layers(project_before_enlarging(typed, context), context)
    gone = (node for node in typed.nodes if is_layer(node) and not rewritten.producer(node.output))
    return {origin for node in gone for origin in node.origins[:1]}


def _run(graph: Graph, context: PassContext, purposes: Collection[Purpose]) -> Graph:
    for rewrite, purpose in PIPELINE:
        if purpose in purposes:
            graph = rewrite(graph, context)
    return graph
