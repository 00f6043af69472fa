"""Channel equalization.

One scale serves all of a tensor's channels, so the small ones get few codes. Where a channel only passes
through functions with f(s x) = s f(x), the layers that write it can multiply it by any s > 0 and the layers
that read it divide again. The float result is the same, and nothing is added to the graph.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from dnnlfuse.graph import Array, Editor, Graph, Node, Value
from dnnlfuse.graph.queries import channel_axis, traits_of
from dnnlfuse.graph.values import FLOAT32

# A channel that was quiet in calibration may not be so later, so it is magnified this much at most.
_LARGEST_GAIN = 16


@dataclass
class Channels:
    """Tensors that must be scaled alike, with the layers that write and read them."""

    axis: int
    """1, or -1."""
    values: list[Value] = field(default_factory=list)
    writers: list[Node] = field(default_factory=list)
    readers: list[Node] = field(default_factory=list)
    is_closed: bool = True
    """Whether nothing but those layers depends on the scale."""


def scalable_channels(graph: Graph, layers: Collection[Node]) -> list[Channels]:
    """Those that lie wholly between `layers`."""
    found, seen = [], set()
    for layer in graph.nodes:
        if layer in layers and layer.output not in seen:
            found.append(_spread_from(graph, layer, layers))
            seen.update(found[-1].values)
    return [channels for channels in found if channels.is_closed and channels.readers]


def _spread_from(graph: Graph, first: Node, layers: Collection[Node]) -> Channels:
    axis = traits_of(first).channel_axis
    assert axis is not None
    channels = Channels(axis)
    count = first.output.shape[channels.axis]
    pending, seen = [first.output], {first.output}
    while pending:
        value = pending.pop()
        channels.values.append(value)
        producer = graph.producer(value)
        channels.is_closed &= producer is not None and not graph.is_output(value)
        for node in [*filter(None, [producer]), *graph.readers(value)]:
            if node in layers and channel_axis(node) == channels.axis % value.rank:
                (channels.writers if node is producer else channels.readers).append(node)
            elif value in (tied := _tied_values(node, channels.axis, count)):
                pending += [other for other in dict.fromkeys(tied) if other not in seen]
                seen.update(tied)
            else:
                channels.is_closed = False
    return channels


def _tied_values(node: Node, axis: int, count: int) -> list[Value]:
    """The operands and the result of a node through which a channel's scale passes."""
    if not (operands := traits_of(node).homogeneous_in(node, axis)):
        return []
    tied = [*operands, node.output]
    return tied if all(value.rank > 1 and value.shape[axis] == count for value in tied) else []


def equalize(graph: Graph, groups: list[Channels], magnitudes: Mapping[Value, Array]) -> Graph:
    """`magnitudes` holds each channel's largest, for the tensors that will be quantized."""
    written: dict[Node, Array] = {}
    read: dict[Node, Array] = {}
    for channels in groups:
        if measured := [magnitudes[value] for value in channels.values if value in magnitudes]:
            gains = gains_for(measured, channels.readers)
            written |= dict.fromkeys(channels.writers, gains)
            read |= dict.fromkeys(channels.readers, gains)
    editor = Editor(graph)
    for node in editor.walk():
        if node in written or node in read:
            editor.replace(
                node.output, rescaled(editor, node, node.operands[0], read.get(node), written.get(node))
            )
    return editor.finish()


def gains_for(activations: list[Array], readers: list[Node]) -> Array:
    """Shares the unevenness between the activations and the weights that read them."""

    def relative(sizes: list[Array]) -> Array:
        largest = np.max([size / max(size.max(), 1e-30) for size in sizes], axis=0)
        return np.asarray(np.maximum(largest, 1 / _LARGEST_GAIN**2))

    return np.asarray(np.sqrt(relative(list(map(_column_sizes, readers))) / relative(activations)), FLOAT32)


def _column_sizes(layer: Node) -> Array:
    """For each input channel, how much of the filters' own ranges its weights take up."""
    weight = np.abs(layer.operands[1].array())
    largest = weight.reshape(*weight.shape[:2], -1).max(axis=2)
    shares = largest / np.maximum(largest.max(axis=1, keepdims=True), 1e-30)
    by_group = shares.reshape(layer.attrs.get("groups", 1), -1, weight.shape[1])
    return np.asarray(np.sqrt(np.square(by_group).mean(axis=1)).ravel())


def rescaled(
    editor: Editor, layer: Node, x: Value, input_gains: Array | None, output_gains: Array | None
) -> Value:
    """The layer, for an input whose channels were multiplied by some gains, and with gains of its own."""
    weight, bias = layer.operands[1], layer.optional(2)
    filters, groups, spatial = weight.shape[0], layer.attrs.get("groups", 1), (1,) * (weight.rank - 2)
    if input_gains is not None:
        by_filter = np.repeat(input_gains.reshape(groups, -1), filters // groups if groups > 1 else 1, axis=0)
        weight = editor("div", weight, editor.constant(by_filter.reshape(*by_filter.shape, *spatial)))
    if output_gains is not None:
        weight = editor("mul", weight, editor.constant(output_gains.reshape(-1, 1, *spatial)))
        bias = bias and editor("mul", bias, editor.constant(output_gains))
    return editor(layer.op, x, weight, bias, **layer.attrs)
