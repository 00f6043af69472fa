"""Depthwise convolution on our own kernels, and a batch norm as the 1 x 1 case of it."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dnnlfuse.graph import Array, Node
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import (
    is_depthwise,
    is_int8,
    products_in,
    weight_storage,
    window_of,
)
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.finish import Finish
from dnnlfuse.kernels.images import image_read, window_sizes
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.proposal import NativeProposal, Read
from dnnlfuse.kernels.requantization import Requantization
from dnnlfuse.kernels.weights import without_denormals
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.passes.fold_affine import as_affine
from dnnlfuse.selectors import Chain

# depthwise.c has the same.
_MOST_TAPS = 64
_LONGEST_SPAN = 8

_FEWEST_PRODUCTS = 50_000
# The order in which the int8 kernel holds 16 channels.
_INTERLEAVED = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]


def depthwise(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node = chain.head
    if _beats_onednn(space, node) and not is_int8(node) and (finish := Finish.of(chain)):
        yield from _in_float(space, chain, window_of(node), node.operands[1].array(), finish)


def batch_norm(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    """Only for part of a concatenation, which oneDNN would need a copy of."""
    node, x = chain.head, chain.head.operands[0]
    if not space.target.native or x.rank != 4 or image_read(space, x).layout.is_dense:
        return
    if (affine := as_affine(node, x, axis=1)) and affine.fits_float32:
        names = tuple(link.op for link in chain.links)
        finish = Finish(np.asarray(affine.shift), bounds=(0, math.inf) if names else None, names=names)
        yield from _in_float(space, chain, Window.over(x.shape[2:], (1, 1)), np.asarray(affine.scale), finish)


def _in_float(
    space: Workspace, chain: Chain, window: Window, weights: Array, finish: Finish
) -> Iterator[NativeProposal]:
    x, native = chain.head.operands[0], space.target.native
    if native and x.shape[1] % native.lanes == 0 and not finish.addend_before:
        source, result = image_read(space, x), space.assemblies.layout_for(chain.output)
        post_ops = finish.reads(Layout.channels_last(result.type), native.lanes)
        by_vector = (
            without_denormals(weights).reshape(x.shape[1] // native.lanes, native.lanes, -1).swapaxes(1, 2)
        )
        sources = (source, Read.numbers(by_vector), _line_of_padding(source.layout, window, 0), *post_ops)
        yield NativeProposal(
            "depthwise", window_sizes(source.layout, result, window), sources, result, post_ops=finish.names
        )


def depthwise_int8(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node, (x, weight) = chain.head, chain.head.operands[:2]
    if not _beats_onednn(space, node) or x.shape[1] % 16 or chain.output.dtype != UINT8:
        return
    if not (how := Requantization.of(space, chain)) or not how.finish.only_clamps or how.finish.addend_before:
        return
    codes = weight_storage(node).codes.array().reshape(weight.shape[0], -1)
    source, result = (Layout.channels_last(value.type).holding(UINT8) for value in (x, chain.output))
    sources = (
        Read(x, source),
        Read.numbers(_in_pairs(codes), np.int16),
        _line_of_padding(source, window_of(node), how.zero_point),
        Read.numbers(_interleaved(how.scales)),
        Read.numbers(_interleaved(how.finish.bias - how.zero_point * how.scales * codes.sum(axis=1))),
        Read.numbers(how.finish.bounds or ()),
    )
    sizes = window_sizes(source, result, window_of(node))
    yield NativeProposal(
        "depthwise_int8", sizes, sources, result, post_ops=how.finish.names, precision="int8"
    )


def _line_of_padding(source: Layout, window: Window, value: int) -> Read:
    pixels = min(_LONGEST_SPAN * window.strides[1], source.shape[3]) if window.is_padded else 1
    return Read.numbers(np.full(pixels * source.pitch, value), source.dtype)


def _beats_onednn(space: Workspace, node: Node) -> bool:
    """On AVX-512, oneDNN's kernels do as well."""
    fits = (
        is_depthwise(node) and node.output.rank == 4 and math.prod(node.operands[1].shape[2:]) <= _MOST_TAPS
    )
    return space.target.is_avx2 and fits and products_in(node) >= _FEWEST_PRODUCTS


def _interleaved(by_channel: Array) -> Array:
    return np.asarray(by_channel.reshape(-1, 16, *by_channel.shape[1:])[:, _INTERLEAVED])


def _in_pairs(codes: Array) -> Array:
    """(blocks of 16 channels, pairs of taps, channel, tap of the pair)."""
    even = np.pad(codes, ((0, 0), (0, codes.shape[1] % 2)))
    return _interleaved(even.reshape(len(codes), -1, 2)).swapaxes(1, 2)
