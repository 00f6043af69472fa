"""Giving indices the one type that our C kernels take."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Editor, Graph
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
    return editor.finish()
