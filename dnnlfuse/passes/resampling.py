"""Resizing that oneDNN's primitive cannot do, such as with aligned corners, as matrix products."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.operators.resampling import Taps, by_axis, linear_taps, nearest_taps
from dnnlfuse.graph.values import FLOAT32

# A product spends a multiplication on every input of an axis. Up to this many, it still beats NumPy.
_LONGEST_AXIS = 512


def centred_mode(node: Node) -> str | None:
    """`nearest` or `linear`, if the node does that to an image with pixel centres aligned, as oneDNN does."""
    x, taps = node.operands[0], _constant_taps(node)
    if not taps or min(taps) < 2 or x.rank > 5:
        return None
    modes = {_mode(taps[axis], x.shape[axis]) for axis in taps}
    return modes.pop() if len(modes) == 1 else None


def resample_by_products(graph: Graph) -> Graph:
    editor = Editor(graph)
    for node in editor.walk():
        if node.op == "resample" and node.output.dtype == FLOAT32 and not centred_mode(node):
            x, taps = node.operands[0], _constant_taps(node)
            fits = all(
                tap.weights is not None and x.shape[axis] <= _LONGEST_AXIS for axis, tap in taps.items()
            )
            if taps and fits and x.rank > 2:
                editor.replace(node.output, _by_products(editor, x, taps))
    return editor.finish()


def _constant_taps(node: Node) -> dict[int, Taps]:
    if not all(value.constant for value in node.operands[1:]):
        return {}
    return {
        axis % node.output.rank: Taps(indices.array(), weights and weights.array())
        for axis, indices, weights in by_axis(node.attrs["axes"], node.inputs[1:])
    }


def _mode(taps: Taps, inputs: int) -> str | None:
    outputs = len(taps.indices)
    centres = (np.arange(outputs) + 0.5) * inputs / outputs
    if taps.weights is None:
        # A centre on the border of two pixels goes to either, depending on oneDNN's float rounding.
        either = (nearest_taps(centres + nudge, inputs).indices for nudge in (-1e-3, 1e-3))
        return "nearest" if all(np.array_equal(taps.indices, indices) for indices in either) else None
    linear = linear_taps(centres - 0.5, inputs)
    return "linear" if np.allclose(taps.matrix(inputs), linear.matrix(inputs), rtol=0, atol=1e-5) else None


def _by_products(editor: Editor, x: Value, taps: dict[int, Taps]) -> Value:
    """With the channels last, as the neighbouring convolutions keep them."""
    order = (0, *range(2, x.rank), 1)
    x = editor("transpose", x, axes=order)
    for axis, tap in taps.items():
        position = order.index(axis)
        before, inputs, after = x.shape[:position], x.shape[position], x.shape[position + 1 :]
        columns = editor("reshape", x, shape=(math.prod(before), inputs, math.prod(after)))
        product = editor("matmul", editor.constant(tap.matrix(inputs), FLOAT32), columns)
        x = editor("reshape", product, shape=(*before, len(tap.indices), *after))
    return editor("transpose", x, axes=tuple(map(order.index, range(x.rank))))
