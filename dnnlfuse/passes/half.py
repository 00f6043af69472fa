"""Computing a float16 graph in float32, for which CPUs have the kernels."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Editor, Graph, Node, Value


def widen_half(graph: Graph) -> tuple[Graph, list[Node]]:
    """Only an output or a cast still rounds to float16. Also returns the nodes that were widened."""
    editor, widened = Editor(graph), []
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
            widened.append(node)
    return editor.finish(), widened
