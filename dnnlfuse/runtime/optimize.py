"""The passes that turn a specialized graph into the one that is lowered."""

from __future__ import annotations

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph
from dnnlfuse.graph.queries import (
    sums_products,
)
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.onednn.platform import Platform
from dnnlfuse.passes import canonicalize
from dnnlfuse.passes.deconvolution import deconvolve_by_phases
from dnnlfuse.passes.half import widen_half
from dnnlfuse.passes.integer_products import narrow_integer_products, use_layers_for_quantized_products
from dnnlfuse.passes.product_scales import scale_after_products
from dnnlfuse.passes.resampling import resample_axis_by_axis
from dnnlfuse.passes.siblings import merge_siblings
from dnnlfuse.passes.strides import skip_discarded_pixels
from dnnlfuse.passes.windows import pool_before_pointwise
from dnnlfuse.selectors import Refusal, Support
from dnnlfuse.selectors.int8 import select_int8


def optimize(graph: Graph, backend: Backend, platform: Platform) -> tuple[Graph, list[Refusal]]:
    graph, widened = widen_half(graph)
    graph = use_layers_for_quantized_products(narrow_integer_products(graph))
    selected, refusals = select_int8(Support(graph, backend, platform))
    if selected is not graph:  # What reads only dequantized constants can be folded now.
        selected = specialize(selected, [item.value.type for item in selected.inputs])
    reason = (
        "oneDNN has no float16 kernel, so it computes in float32 and is rounded to float16 at the outputs"
    )
    refusals += [Refusal(node, reason) for node in widened if sums_products(node)]
    graph = resample_axis_by_axis(selected)
    if backend.fuses:
        graph = merge_siblings(scale_after_products(canonicalize(graph, backend)), backend)
        graph = skip_discarded_pixels(pool_before_pointwise(graph))
    return deconvolve_by_phases(graph, backend), refusals
