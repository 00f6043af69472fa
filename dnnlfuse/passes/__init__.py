"""Graph to graph. Each pass takes a typed graph and returns one that gives the same answers."""

from __future__ import annotations

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph
from dnnlfuse.passes.activations import merge_clamps, recognise_activations
from dnnlfuse.passes.fold_affine import fold_affine
from dnnlfuse.passes.layer_norm import recognise_layer_norms
from dnnlfuse.passes.simplify import remove_copies, use_layers_for_products, use_scalar_forms
from dnnlfuse.passes.windows import fold_pads


def canonicalize(graph: Graph, backend: Backend) -> Graph:
    """The passes that prepare a graph for the selectors. None of them depends on batch or image size."""
    for rewrite in (
        remove_copies,
        fold_pads,
        use_scalar_forms,
        use_layers_for_products,
        merge_clamps,
        recognise_activations,
        recognise_layer_norms,
    ):
        graph = rewrite(graph)
    return fold_affine(graph, backend)
