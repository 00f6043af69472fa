"""int8 depthwise convolution on our own kernel."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Array, Node, Value
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import is_depthwise, weight_storage, window_of
from dnnlfuse.graph.traits import has_constant_parameters
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.images import window_fields
from dnnlfuse.kernels.native.requantization import Requantization
from dnnlfuse.kernels.native.slots import bounds_fields
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read
from dnnlfuse.selectors import Chain

# The order in which the int8 kernel holds the channels of one step.
_INTERLEAVED = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]


def depthwise_int8(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, x = chain.head, chain.head.operands[0]
    if chain.output.dtype != UINT8 or not (
        _fits(node, kernel) and costs.depthwise_is_faster(plan.target, node)
    ):
        return None
    how = Requantization.of(plan, chain, with_zero_point=True)
    if not how or not how.slots.only_clamps or how.slots.addend_before:
        return None
    source, result = (Layout.channels_last(value.type).holding(UINT8) for value in (x, chain.output))
    fields = {
        "window": window_fields(source, result, window_of(node)),
        "x": Read(x, source),
        "weights": Read.numbers(
            _in_pairs(weight_storage(node).codes.array().reshape(x.shape[1], -1)), np.int16
        ),
        "padding": _line_of_padding(kernel, source, window_of(node), how.zero_point),
        "scales": Read.numbers(_interleaved(how.scales)),
        "bias": Read.numbers(_interleaved(how.bias)),
        "bounds": bounds_fields(*how.slots.bounds),
    }
    return NativeProposal(kernel, fields, result, how.epilogue.names, precision="int8")


def _fits(layer: Node, kernel: Microkernel) -> bool:
    x, weight = layer.operands[:2]
    is_stored_depthwise = is_depthwise(layer) and has_constant_parameters(layer)
    return (
        is_stored_depthwise
        and _has_whole_vectors(x, kernel)
        and math.prod(weight.shape[2:]) <= kernel.tile.taps
    )


def _has_whole_vectors(image: Value, kernel: Microkernel) -> bool:
    return image.rank == 4 and image.shape[1] % kernel.tile.channels == 0


def _line_of_padding(kernel: Microkernel, source: Layout, window: Window, value: int) -> Read:
    pixels = min(kernel.tile.span * window.strides[1], source.shape[3]) if window.is_padded else 1
    return Read.numbers(np.full(pixels * source.pitch, value), source.dtype)


def _interleaved(by_channel: Array) -> Array:
    return np.asarray(by_channel.reshape(-1, len(_INTERLEAVED), *by_channel.shape[1:])[:, _INTERLEAVED])


def _in_pairs(codes: Array) -> Array:
    """(blocks of channels, pairs of taps, channel, tap of the pair)."""
    even = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)))
    return _interleaved(even.reshape(len(codes), -1, 2)).swapaxes(1, 2)
