"""Computing a float16 graph in float32, for which CPUs have the kernels."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Editor, Graph, Value
from dnnlfuse.graph.queries import sums_products
from dnnlfuse.passes.context import PassContext
from dnnlfuse.selectors import Refusal

_REASON = "oneDNN has no float16 kernel, so it computes in float32 and is rounded to float16 at the outputs"


def widen_half(graph: Graph, context: PassContext) -> Graph:
    """Only an output or a cast still rounds to float16."""
    editor = Editor(graph)
    wide: dict[Value, Value] = {}

    def as_wide(value: Value) -> Value:
        if value.dtype == np.float16 and value not in wide:
            origins, editor.origins = editor.origins, ()
            wide[value], editor.origins = editor("cast", value, dtype="float32"), origins
        return wide.get(value, value)

    for node in editor.walk():
        if any(value.dtype == np.float16 for value in node.operands) and node.op != "custom":
            inputs = [value and as_wide(value) for value in node.inputs]
            results = editor.add(node.op, inputs, node.attrs, len(node.outputs))
            editor.origins = ()
            for old, new in zip(node.outputs, results, strict=True):
                if new.dtype != old.dtype:
                    wide[old], new = new, editor("cast", new, dtype=old.dtype.name)
                editor.replace(old, new)
            if sums_products(node):
                context.refusals.append(Refusal(node, _REASON))
    return editor.finish()
