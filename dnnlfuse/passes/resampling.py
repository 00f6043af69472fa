"""Telling the resizing that oneDNN's primitive can do from the rest, such as with aligned corners."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Array, Editor, Graph, Node
from dnnlfuse.graph.operators.resampling import Taps, by_axis, linear_taps, nearest_taps
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.context import PassContext
from dnnlfuse.sizes import varies


def centred_mode(node: Node) -> str | None:
    """`nearest` or `linear`, if the node does that to an image with pixel centres aligned, as oneDNN does."""
    x, taps = node.operands[0], constant_taps(node)
    if not taps or min(taps) < 2 or x.rank > 5 or varies(x.shape):
        return None
    modes = {_mode(taps[axis], x.shape[axis]) for axis in taps}
    return modes.pop() if len(modes) == 1 else None


def resample_axis_by_axis(graph: Graph, context: PassContext) -> Graph:
    """Our kernel takes one axis. The last goes first, so that the other, and larger, step has long lines."""
    editor = Editor(graph)
    for node in editor.walk():
        if node.op == "resample" and node.output.dtype == FLOAT32 and not centred_mode(node):
            x, axes = node.operands[0], list(by_axis(node.attrs["axes"], node.inputs[1:]))
            if len(axes) > 1:
                for axis, indices, weights in reversed(axes):
                    x = editor("resample", x, indices, weights, axes=(axis,))
                editor.replace(node.output, x)
    return editor.finish()


def constant_taps(node: Node) -> dict[int, Taps]:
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
    if taps.indices.shape != linear.indices.shape:
        return None
    # At a border or on a pixel, the same sum can be written with other taps.
    errors = [
        _weight_of(taps, index) - _weight_of(linear, index)
        for index in np.hstack([taps.indices, linear.indices]).T
    ]
    return "linear" if np.abs(errors).max() <= 1e-5 else None


def _weight_of(taps: Taps, index: Array) -> Array:
    """For each output, of the input that `index` gives for it."""
    return np.asarray(((taps.indices == index[:, None]) * taps.weights).sum(axis=1))
