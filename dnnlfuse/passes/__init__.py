"""Graph to graph. Each pass takes a typed graph and returns one that gives the same answers."""

from __future__ import annotations

from dnnlfuse.backends import Backend
from dnnlfuse.graph import Graph
from dnnlfuse.passes.fold_affine import fold_affine
from dnnlfuse.passes.simplify import remove_copies, use_scalar_forms


def canonicalize(graph: Graph, backend: Backend) -> Graph:
    """The passes that prepare a graph for the selectors. None of them depends on batch or image size."""
    return fold_affine(use_scalar_forms(remove_copies(graph)), backend)
