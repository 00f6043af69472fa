"""Giving indices, sizes and ranges the one type that our C kernels take."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Editor, Graph, TensorType
from dnnlfuse.graph.operators.creation import counts_in_whole_numbers
from dnnlfuse.passes.context import PassContext

_INDEXING = ("gather", "gather_elements", "gather_nd", "scatter_elements", "scatter_nd")


def widen_indices(graph: Graph, context: PassContext) -> Graph:
    editor = Editor(graph)
    for node in editor.walk():
        if node.op in _INDEXING and node.operands[1].dtype in (np.int32, np.float32):
            x, indices, *updates = node.operands
            editor.origins = ()
            wide, editor.origins = editor("cast", indices, dtype="int64"), node.origins
            editor.replace(node.output, editor(node.op, x, wide, *updates, **node.attrs))
        elif (
            node.op in ("sizes", "arange")
            and node.output.dtype in (np.int32, np.float32)
            and counts_in_whole_numbers(node)
        ):
            wide = editor.record(
                node.op,
                (),
                {**node.attrs, "dtype": "int64"},
                [TensorType(node.output.shape, np.dtype(np.int64))],
            )[0]
            editor.replace(node.output, editor("cast", wide, dtype=node.output.dtype.name))
    return editor.finish()
