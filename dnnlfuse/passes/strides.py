"""Never computing what a later stride discards.

A strided 1 x 1 convolution reads one pixel in four. If nothing else reads its input, whatever made that
input can skip the other three, and so on back to the first layer that looks at a pixel's neighbours.
"""

from __future__ import annotations

import math

from dnnlfuse.graph import Editor, Graph, Node, Shape, Value
from dnnlfuse.graph.broadcasting import aligned
from dnnlfuse.graph.queries import traits_of, window_of
from dnnlfuse.passes.context import PassContext
from dnnlfuse.sizes import alike, example

# Smaller maps gain nothing.
_FEWEST_PIXELS = 16


def skip_discarded_pixels(graph: Graph, context: PassContext) -> Graph:
    steps = _steps_needed(graph)
    editor, thinned = Editor(graph), dict[Value, Value]()

    def thin(value: Value, step: Shape) -> Value:
        if value in thinned:
            return thinned[value]
        axes = tuple(axis for axis in range(-len(step), 0) if aligned(value.shape, len(step))[axis] > 1)
        origins, editor.origins = editor.origins, ()
        bounds = tuple((0, None, step[axis]) for axis in axes)
        view, editor.origins = editor("slice", value, axes=axes, bounds=bounds) if axes else value, origins
        return view

    for node in editor.walk():
        x, step = node.optional(0), steps.get(node.output)
        if node.op == "conv" and x and (step or x in thinned):
            strides = (1,) * (x.rank - 2) if x in thinned else _strides(node, step)
            pads = window_of(node).pads
            result = editor(
                "conv",
                thinned.get(x, x),
                *node.inputs[1:],
                **{**node.attrs, "strides": strides, "pads": pads},
            )
        elif step:
            images = len(node.inputs) if traits_of(node).broadcasts else 1
            result = editor(
                node.op, *(thin(v, step) for v in node.operands[:images]), *node.inputs[images:], **node.attrs
            )
        else:
            continue
        if step:
            thinned[node.output] = result
        else:
            editor.replace(node.output, result)
    return editor.finish()


def _steps_needed(graph: Graph) -> dict[Value, Shape]:
    """For each value of which only every n-th pixel is read and need be computed: n along each axis."""
    steps: dict[Value, Shape] = {}

    def read_by(reader: Node, value: Value) -> Shape | None:
        if reader.op != "conv":
            return steps.get(reader.output) if alike(value.shape, reader.output.shape) else None
        is_pointwise = window_of(reader).is_pointwise
        return (
            _strides(reader, steps.get(reader.output))
            if is_pointwise and value not in reader.inputs[1:]
            else None
        )

    for node in reversed(graph.nodes):
        value = node.output
        if (node.op == "conv" or traits_of(node).pixelwise(node)) and not graph.is_output(value):
            step, *others = {read_by(reader, value) for reader in graph.readers(value)}
            pixels = math.prod(example(value.shape[2:]))
            if step and not others and 1 < math.prod(step) <= pixels / _FEWEST_PIXELS:
                steps[value] = step
    return steps


def _strides(conv: Node, step: Shape | None) -> Shape:
    own = window_of(conv).strides
    return tuple(stride * skip for stride, skip in zip(own, step, strict=True)) if step else own
