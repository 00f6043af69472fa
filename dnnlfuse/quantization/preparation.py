"""Bringing a float graph into the form in which it is quantized."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from dnnlfuse.errors import InputError
from dnnlfuse.graph import Editor, Graph, Origin, TensorType, Value
from dnnlfuse.graph.affine import as_affine
from dnnlfuse.graph.specialize import annotate, folded, inferred_types
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.pipeline import canonicalize
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.placement import Placer
from dnnlfuse.quantization.statistics import Types


def prepare(
    graph: Graph, types: Sequence[TensorType], observer: Observer, excluded: Collection[Origin]
) -> Graph:
    """The graph still takes any batch and image size. Its values carry the calibration data's types."""
    graph, backend = folded(graph), observer.settings.backend
    graph = canonicalize(annotate(graph, _types_of_values(graph, types, observer)), backend)
    return _with_batch_norms_as_layers(Placer(graph, backend, excluded))


def _types_of_values(
    graph: Graph, inputs: Sequence[TensorType], observer: Observer
) -> dict[Value, TensorType | None]:
    types = inferred_types(graph, inputs)
    if unknown := [value for value, type in types.items() if type is None]:
        if not observer.batches.pieces:
            raise InputError("some of this model's shapes depend on its data, so it needs calib_data")
        seen = Types()
        observer.watch(graph, {seen: unknown}, pieces=1)
        types.update(zip(unknown, seen.types, strict=True))
    return types


def _with_batch_norms_as_layers(placer: Placer) -> Graph:
    """A batch norm between int8 layers becomes a depthwise convolution, which reads and writes codes."""
    graph, wanted = placer.graph, placer.wanted(set(placer.candidates()))
    editor = Editor(graph)
    for node in editor.walk():
        chain = placer.chain_of[node]
        if node.op != "batch_norm" or node is not chain.head or placer.is_excluded(node):
            continue
        x = node.operands[0]
        is_between = graph.producer(x) and x.rank in (3, 4) and chain.output in wanted
        if is_between and (affine := as_affine(node, x, axis=1)) and affine.fits_float32:
            weight = editor.constant(np.reshape(affine.scale, (-1,) + (1,) * (x.rank - 1)), FLOAT32)
            bias = editor.constant(affine.shift, FLOAT32)
            editor.replace(node.output, editor("conv", x, weight, bias, groups=x.shape[1]))
    return editor.finish()
