"""The order of the passes."""

from __future__ import annotations

from collections.abc import Callable, Collection
from enum import Enum, auto

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.onednn.platform import ANY_PLATFORM
from dnnlfuse.passes.activations import recognise_activations
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.deconvolution import deconvolve_by_phases
from dnnlfuse.passes.fold_affine import fold_affine
from dnnlfuse.passes.half import widen_half
from dnnlfuse.passes.integer_products import narrow_integer_products, use_layers_for_quantized_products
from dnnlfuse.passes.layer_norm import recognise_layer_norms
from dnnlfuse.passes.product_scales import scale_after_products
from dnnlfuse.passes.resampling import resample_axis_by_axis
from dnnlfuse.passes.siblings import merge_siblings
from dnnlfuse.passes.simplify import merge_clamps, remove_copies, use_layers_for_products, use_scalar_forms
from dnnlfuse.passes.strides import skip_discarded_pixels
from dnnlfuse.passes.windows import fold_pads, pool_before_pointwise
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


def _select_int8(graph: Graph, context: PassContext) -> Graph:
    selected, refusals = select_int8(Support(graph, context.backend, context.platform))
    context.refusals.extend(refusals)
    # What reads only dequantized constants can be folded now.
    return graph if selected is graph else specialize(selected, [item.value.type for item in graph.inputs])


PIPELINE: tuple[tuple[Pass, Purpose], ...] = (
    (widen_half, Purpose.LOWERING),
    (narrow_integer_products, Purpose.LOWERING),
    (use_layers_for_quantized_products, Purpose.LOWERING),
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
    (scale_after_products, Purpose.SPEED),
    (merge_siblings, Purpose.SPEED),
    (pool_before_pointwise, Purpose.SPEED),
    (skip_discarded_pixels, Purpose.SPEED),
    (deconvolve_by_phases, Purpose.LOWERING),
)


def optimize(graph: Graph, context: PassContext) -> Graph:
    """From a specialized graph to the one that is lowered."""
    return _run(graph, context, set(Purpose) if context.backend.fuses else {Purpose.LOWERING})


def canonicalize(graph: Graph, backend: Backend) -> Graph:
    return _run(graph, PassContext(backend, ANY_PLATFORM), {Purpose.CANONICAL})


def _run(graph: Graph, context: PassContext, purposes: Collection[Purpose]) -> Graph:
    for rewrite, purpose in PIPELINE:
        if purpose in purposes:
            graph = rewrite(graph, context)
    return graph
