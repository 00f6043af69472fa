"""A strided transposed convolution as a plain one.

That spares the products with zeros, and oneDNN's strided kernel, which is faulty. Along an axis of stride s,

    y[q * s + r] = sum over j of x[q - j] * w[j * s + r]

so each phase r is a convolution with every s-th tap. All phases are computed as the channels of one
convolution, and then interleaved.
"""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Constant, Editor, Graph, Node, Value
from dnnlfuse.graph.affine import as_affine
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.layers import deconv_window
from dnnlfuse.graph.operators.quantized import is_per_tensor
from dnnlfuse.graph.queries import is_int8
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.graph.window import Window
from dnnlfuse.passes.context import PassContext
from dnnlfuse.sizes import divided_up


def deconvolve_by_phases(graph: Graph, context: PassContext) -> Graph:
    editor = Editor(graph)
    for node in editor.walk():
        if node.op == "deconv" and node.output.dtype == FLOAT32 and node.attrs.get("groups", 1) == 1:
            window = deconv_window(node.operands[0].shape, node.operands[1].shape, **node.attrs)
            has_phases = max(window.strides) > 1 or is_int8(node)
            if has_phases and max(window.dilations) == 1 and node.output.type.size:
                (phases, starts), last = _phases(editor, node, window), node.output
                while context.backend.fuses and (moved := _before_interleaving(editor, last, phases)):
                    last, phases = moved
                editor.origins = node.origins
                editor.replace(last, _interleaved(editor, phases, window, starts, node.output))
    return editor.finish()


def _before_interleaving(editor: Editor, x: Value, phases: Value) -> tuple[Value, Value] | None:
    """The result of the reader of `x`, and the same on the phases, where it can be a post-op."""
    if not (reader := editor.graph.sole_reader(x)) or x.dtype != FLOAT32:
        return None
    editor.origins = reader.origins
    if reader.op in ELTWISE or (
        reader.op == "quantize" and is_per_tensor(reader) and has_constant_parameters(reader)
    ):
        return reader.output, editor(reader.op, phases, *reader.inputs[1:], **reader.attrs)
    if reader.op in ("add", "mul") and as_affine(reader, x, axis=1):
        vector = np.resize(reader.other_operand(x).array(), phases.shape[1])
        return reader.output, editor(
            reader.op, phases, editor.constant(vector.reshape(-1, *[1] * (x.rank - 2)))
        )
    return None


def flip_unstrided_deconvolutions(graph: Graph, context: PassContext) -> Graph:
    """Without a stride, it is the convolution with the flipped kernel, whatever its groups and dilations."""
    editor = Editor(graph)
    for node in editor.walk():
        if (
            node.op == "deconv"
            and node.output.dtype == FLOAT32
            and not is_int8(node)
            and node.operands[0].type.size
            and node.output.rank <= 4
        ):
            (x, weight), groups = node.operands[:2], node.attrs.get("groups", 1)
            window = deconv_window(x.shape, weight.shape, **node.attrs)
            reaches = [(size - 1) * gap for size, gap in zip(window.kernel, window.dilations, strict=True)]
            pads = tuple(
                (reach - before, reach - after)
                for reach, (before, after) in zip(reaches, window.pads, strict=True)
            )
            if max(window.strides) == 1 and min(map(min, pads)) >= 0 and weight.constant:
                flipped = editor("flip", weight, axes=tuple(range(2, weight.rank)))
                editor.replace(
                    node.output,
                    editor(
                        "conv",
                        x,
                        flipped,
                        node.optional(2),
                        pads=pads,
                        dilations=window.dilations,
                        groups=groups,
                    ),
                )
    return editor.finish()


def _phases(editor: Editor, node: Node, window: Window) -> tuple[Value, list[int]]:
    """Channels run over (*phases, filters). Also gives where the result starts, once they are interleaved."""
    (x, weight), bias = node.operands[:2], node.optional(2)
    taps = [math.ceil(size / step) for size, step in zip(window.kernel, window.strides, strict=True)]
    pads, starts = [], []
    for axis, step in enumerate(window.strides):
        first = min(window.before[axis] // step, taps[axis] - 1)
        stop = divided_up(window.before[axis] + node.output.shape[2 + axis], step)
        pads.append((taps[axis] - 1 - first, max(stop - x.shape[2 + axis], 0)))
        starts.append(window.before[axis] - first * step)
    bias = bias and editor("concat", *[bias] * math.prod(window.strides), axis=0)
    if not (storage := weight.storage):
        return editor(
            "conv", x, _weight_by_phase(editor, weight, window, taps), bias, pads=tuple(pads)
        ), starts
    codes = _weight_by_phase(editor, Value.holding(storage.codes), window, taps).constant
    assert codes
    weight = Value.holding(Constant.stored_as(codes, np.tile(storage.scales, math.prod(window.strides))))
    return editor("conv", x, weight, bias, pads=tuple(pads), precision="int8"), starts


def _weight_by_phase(editor: Editor, weight: Value, window: Window, taps: list[int]) -> Value:
    (filters, channels), rank = weight.shape[:2], len(taps)
    axes = list(zip(taps, window.strides, window.kernel, strict=True))
    whole = editor("pad", weight, pads=((0, 0), (0, 0), *((0, n * step - size) for n, step, size in axes)))
    split = editor("reshape", whole, shape=(filters, channels, *(size for axis in axes for size in axis[:2])))
    tap_axes, phase_axes = (tuple(range(first, 2 + 2 * rank, 2)) for first in (2, 3))
    flipped = editor("slice", split, axes=tap_axes, bounds=((None, None, -1),) * rank)
    ordered = editor("transpose", flipped, axes=(*phase_axes, 0, 1, *tap_axes))
    return editor("reshape", ordered, shape=(-1, channels, *taps))


def _interleaved(editor: Editor, phases: Value, window: Window, starts: list[int], result: Value) -> Value:
    """With the channels last, as the neighbouring convolutions keep them."""
    (batch, filters, *wanted), sizes, rank = result.shape, phases.shape[2:], len(starts)
    pixels = editor("transpose", phases, axes=(0, *range(2, 2 + rank), 1))
    split = editor("reshape", pixels, shape=(batch, *sizes, *window.strides, filters))
    paired = (axis + offset for axis in range(1, 1 + rank) for offset in (0, rank))
    ordered = editor("transpose", split, axes=(0, *paired, 1 + 2 * rank))
    merged = (size * step for size, step in zip(sizes, window.strides, strict=True))
    whole = editor("reshape", ordered, shape=(batch, *merged, filters))
    bounds = tuple((start, start + size, 1) for start, size in zip(starts, wanted, strict=True))
    cropped = editor("slice", whole, axes=tuple(range(1, 1 + rank)), bounds=bounds)
    return editor("transpose", cropped, axes=(0, 1 + rank, *range(1, 1 + rank)))
