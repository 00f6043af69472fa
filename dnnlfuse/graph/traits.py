"""What passes, selectors and kernels need to know about kinds of node."""

from __future__ import annotations

import math

from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.graph import Node
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.graph.operators.layers import conv_window, pool_window
from dnnlfuse.graph.values import Shape
from dnnlfuse.graph.window import Window

# Layers that take (data, weight, bias), with the axis of the result along which the bias lies.
CHANNEL_AXES = {"conv": 1, "deconv": 1, "fc": -1}

# Operators that sum products. They take the time, and carry post-ops almost for free.
PRODUCTS = frozenset({*CHANNEL_AXES, "matmul"})

# Operators whose results hold elements of their first operand, unchanged.
REARRANGEMENTS = frozenset(
    {"identity", "reshape", "reshape_by_rules", "flatten", "expand_dims", "squeeze", "scalar_as_vector"}
    | {"transpose", "swap_axes"}
)


def link_kind(node: Node) -> str | None:
    """How a node would join the chain before it, or None if it never could."""
    if node.op in ELTWISE or node.op == "prelu":
        return "eltwise"
    if node.op in BINARY:
        return "binary"
    return node.op if node.op in ("batch_norm", "quantize") else None


def channel_axis(layer: Node) -> int:
    return CHANNEL_AXES[layer.op] % layer.output.rank


def aligned(shape: Shape, rank: int) -> Shape:
    """A shape with the leading ones that broadcasting gives it."""
    return (1,) * (rank - len(shape)) + shape


def lies_along(operand: Shape, result: Shape, axis: int) -> bool:
    """Whether `operand` broadcasts to `result` while varying along `axis` at most."""
    return len(operand) <= len(result) and all(
        size == 1 or (index == axis and size == result[axis])
        for index, size in enumerate(aligned(operand, len(result)))
    )


def is_depthwise(node: Node) -> bool:
    """Whether this is a convolution with one input and one output channel in each of several groups."""
    return node.op == "conv" and node.operands[1].shape[:2] == (node.attrs.get("groups", 1), 1) != (1, 1)


def is_int8(node: Node) -> bool:
    """Whether this is a layer that holds its weight as codes and scales."""
    return node.op in CHANNEL_AXES and node.optional(3) is not None


def is_per_tensor(node: Node) -> bool:
    """Whether a quantize or dequantize node has a single scale and zero point."""
    return all(parameter.type.size == 1 for parameter in node.operands[1:])


def products_in(node: Node) -> int:
    """How many multiplications a node takes, counted only for those that sum products."""
    if node.op not in PRODUCTS:
        return 0
    x, weight = node.operands[:2]
    if node.op == "matmul":
        return node.output.type.size * x.shape[-1]
    positions = x.shape[2:] if node.op == "deconv" else node.output.shape[2:]
    rows = x.shape[:-1] if node.op == "fc" else (x.shape[0], *positions)
    return math.prod(rows) * weight.type.size


def window_of(node: Node) -> Window:
    """Of a convolution or a pooling."""
    x = node.operands[0].shape
    return (
        conv_window(x, node.operands[1].shape, **node.attrs)
        if node.op == "conv"
        else pool_window(x, **node.attrs)
    )
