"""Questions that passes, selectors and kernels ask of a node."""

from __future__ import annotations

import math

from dnnlfuse.graph.graph import Graph, Node
from dnnlfuse.graph.registry import OPERATORS
from dnnlfuse.graph.traits import Traits
from dnnlfuse.graph.values import Storage
from dnnlfuse.graph.window import Window


def traits_of(node: Node) -> Traits:
    return OPERATORS[node.op].traits


def has_seeds(graph: Graph) -> bool:
    """Whether a node, in it or in a body, draws from a seed of its own."""
    return any(
        node.attrs.get("stream") or any(isinstance(x, Graph) and has_seeds(x) for x in node.attrs.values())
        for node in graph.nodes
    )


def is_layer(node: Node) -> bool:
    return traits_of(node).channel_axis is not None


def channel_axis(layer: Node) -> int:
    axis = traits_of(layer).channel_axis
    assert axis is not None, f"{layer.op} is no layer"
    return axis % layer.output.rank


def sums_products(node: Node) -> bool:
    return traits_of(node).products is not None


def products_in(node: Node) -> int:
    count = traits_of(node).products
    return count(node) if count else 0


def depth_of(layer: Node) -> int:
    """How many weights one filter has."""
    return math.prod(layer.operands[1].shape[1:])


def is_channel_factor(node: Node) -> bool:
    """Whether it is a gain or a shift that the quantizer put before a quantize node."""
    return node.op in ("mul", "add") and not node.origins


def window_of(node: Node) -> Window:
    window = traits_of(node).window
    assert window is not None, f"{node.op} has no window"
    return window(node)


def is_depthwise(node: Node) -> bool:
    """Whether this is a convolution with one input and one output channel in each of several groups."""
    return node.op == "conv" and node.operands[1].shape[:2] == (node.attrs.get("groups", 1), 1) != (1, 1)


def filters_channels_apart(node: Node) -> bool:
    """Whether this is a depthwise convolution, or one like it that has several filters for each channel."""
    return node.op == "conv" and node.operands[1].shape[1] == 1 < node.attrs.get("groups", 1)


def is_int8(node: Node) -> bool:
    """Whether this is a layer that multiplies the codes of its input by those of its weight."""
    return node.attrs.get("precision") == "int8"


def weight_storage(layer: Node) -> Storage:
    storage = layer.operands[1].storage
    assert storage is not None, "its weight is not stored as codes"
    return storage
