"""Enlarging by whole factors without a pass of its own."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.operators.resampling import enlarged
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.resampling import constant_taps
from dnnlfuse.sizes import varies


def enlarge_by_views(graph: Graph, context: PassContext) -> Graph:
    """Repeated pixels are a broadcast, which the next element-wise pass or concatenation reads in place."""
    editor = Editor(graph)
    for node in editor.walk():
        if node.op == "resample" and _joins_others(graph, node.output) and (factors := _whole_factors(node)):
            editor.replace(node.output, enlarged(editor, node.operands[0], factors))
    return editor.finish()


def _joins_others(graph: Graph, value: Value) -> bool:
    reader = graph.sole_reader(value)
    return reader is not None and (reader.op == "concat" or traits_of(reader).broadcasts)


def _whole_factors(node: Node) -> dict[int, int] | None:
    x, taps = node.operands[0], constant_taps(node)
    if (
        not taps
        or min(taps) < 2
        or x.rank > 4
        or x.dtype != FLOAT32
        or varies(x.shape[2:])
        or not node.output.type.size
    ):
        return None
    factors = {axis: len(each.indices) // x.shape[axis] for axis, each in taps.items()}
    repeats = all(
        weights is None and np.array_equal(indices[:, 0], np.arange(x.shape[axis]).repeat(factors[axis]))
        for axis, (indices, weights) in taps.items()
    )
    return factors if repeats else None
