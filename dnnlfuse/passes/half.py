"""Computing a float16 graph in float32, for which CPUs have the kernels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dnnlfuse.graph import Builder, Editor, Graph, Node, TensorType, Value
from dnnlfuse.graph.queries import sums_products
from dnnlfuse.graph.registry import OPERATORS, Composite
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
        if any(value.dtype == np.float16 for value in node.operands) and not _keeps_its_types(node):
            inputs = [value and as_wide(value) for value in node.inputs]
            results = _on_wide_inputs(editor, node, inputs)
            editor.origins = ()
            for old, new in zip(node.outputs, results, strict=True):
                if new.dtype != old.dtype:
                    wide[old], new = new, editor("cast", new, dtype=old.dtype.name)
                editor.replace(old, new)
            if sums_products(node):
                context.refusals.append(Refusal(node, _REASON))
    return editor.finish()


def _keeps_its_types(node: Node) -> bool:
    return node.op == "custom" or any(isinstance(value, Graph) for value in node.attrs.values())


def _on_wide_inputs(editor: Editor, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    """A composite stays one, since the quantizer's graph must take any sizes."""
    if not isinstance(OPERATORS[node.op], Composite):
        return editor.add(node.op, inputs, node.attrs, len(node.outputs))
    results = Builder().add(node.op, inputs, node.attrs, len(node.outputs))
    types = [
        new.known_type or (TensorType(old.shape) if old.dtype == np.float16 else old.type)
        for old, new in zip(node.outputs, results, strict=True)
    ]
    return editor.record(node.op, inputs, node.attrs, types)
