"""Holding feeds to the shapes that the file declares for them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from dnnlfuse.errors import InputError
from dnnlfuse.graph.batch import takes_any_batch
from dnnlfuse.graph.graph import Graph, Input
from dnnlfuse.graph.specialize import specialize
from dnnlfuse.graph.values import Shape, TensorType


def specialize_as_declared(graph: Graph, types: Sequence[TensorType]) -> Graph:
    """An exporter may have baked a declared size into constants, so another could give a wrong answer.

    Only the batch size is free all the same, where the graph treats each sample on its own.
    """
    given = zip(graph.inputs, (type.shape for type in types), strict=True)
    unlike = [(item, shape) for item, shape in given if not _admits(item, shape, from_axis=0)]
    if not unlike:
        return specialize(graph, types, unrolls=False)
    if all(_admits(item, shape, from_axis=1) for item, shape in unlike):
        with suppress(InputError):
            if takes_any_batch(typed := specialize(graph, types)):
                return typed
    item, shape = unlike[0]
    declared = ", ".join("?" if size is None else str(size) for size in item.shape or ())
    raise InputError(
        f"input {item.name!r} has shape {shape}, expected ({declared}) as the file declares. "
        "For other sizes, export the model with symbolic dimensions."
    )


def _admits(item: Input, shape: Shape, from_axis: int) -> bool:
    if item.shape is None:
        return True
    if not item.shape:  # Programs feed a scalar as [x], which ONNX Runtime allows.
        return all(size == 1 for size in shape)
    sizes = zip(item.shape[from_axis:], shape[from_axis:], strict=False)
    return len(item.shape) == len(shape) and all(
        want == size for want, size in sizes if isinstance(want, int)
    )
