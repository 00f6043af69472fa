"""Convolutions and fully connected layers on our own matrix product."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dnnlfuse.graph import Array, Node
from dnnlfuse.graph.traits import is_int8, products_in, window_of
from dnnlfuse.graph.window import Window
from dnnlfuse.kernels.finish import Finish
from dnnlfuse.kernels.images import image_read, window_sizes
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.panels import in_panels
from dnnlfuse.kernels.proposal import NativeProposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.selectors import Chain

_ROW_BYTES = 4 * (256 + 16)  # direct.c has the same.
_BLOCK_ROWS = 132
_FEWEST_PRODUCTS = 400_000
_IMAGE_CHANNELS = 4


def direct(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node, native, threads = chain.head, space.target.native, space.target.threads
    if not native or not _beats_onednn(space, chain) or not (finish := Finish.of(chain)):
        return
    x, weight = node.operands[:2]
    if node.op == "conv":
        source, result = image_read(space, x), space.assemblies.layout_for(chain.output)
        sizes, dense = window_sizes(source.layout, result, window_of(node)), Layout.channels_last(result.type)
    else:
        source, result = Read.plain(x), Layout.plain(chain.output.type)
        sizes, dense = window_sizes(_image(source.layout), _image(result), _POINT), result
    rows, panels = node.output.type.size // weight.shape[0], math.ceil(weight.shape[0] / native.panel)
    blocks, ranges = _jobs(rows, panels, threads, by_rows=rows >= weight.shape[0])
    block_rows = math.ceil(rows / blocks)
    weights = in_panels(weight, native.panel, "direct", [math.prod(weight.shape[1:])], _filters_last)
    yield NativeProposal(
        "direct",
        (*sizes, blocks, ranges, block_rows),
        (source, weights, *finish.reads(dense, native.panel)),
        result,
        scratch=threads * block_rows * _ROW_BYTES,
        post_ops=finish.names,
        may_overwrite=finish.addend_before,
    )


def _beats_onednn(space: Workspace, chain: Chain) -> bool:
    """oneDNN's AVX2 kernels reach two thirds of the peak. Those for AVX-512 leave little to gain, except on
    an image's few channels, and where writing into a concatenation spares a copy.
    """
    node = chain.head
    if not _fits(node) or products_in(node) < _FEWEST_PRODUCTS:
        return False
    if space.target.native and space.target.native.isa == "avx2":
        return True
    if node.op != "conv" or space.channel_block:
        return False
    is_shallow = math.prod(node.operands[1].shape[1:]) <= 64
    return node.operands[0].shape[1] <= _IMAGE_CHANNELS or (
        is_shallow and not space.assemblies.layout_for(chain.output).is_dense
    )


def _fits(node: Node) -> bool:
    return not is_int8(node) and (
        node.op == "fc" or (node.output.rank == 4 and node.attrs.get("groups", 1) == 1)
    )


def _jobs(rows: int, panels: int, threads: int, by_rows: bool) -> tuple[int, int]:
    """Into how many blocks the rows are divided, and into how many ranges the panels.

    Threads share the larger of the two operands between them, and each reads all of the smaller.
    """
    blocks = math.ceil(rows / _BLOCK_ROWS)
    if by_rows or (panels % threads and panels < 8 * threads and rows >= 6 * threads):
        return min(blocks + -blocks % threads, rows), 1
    return blocks, min(threads, panels)


_POINT = Window.over((1, 1), (1, 1))


def _image(matrix: Layout) -> Layout:
    """Each row as an image of one pixel."""
    return Layout.channels_last(
        matrix.type.with_shape((math.prod(matrix.shape[:-1]), matrix.shape[-1], 1, 1))
    )


def _filters_last(filters: Array) -> Array:
    return np.transpose(filters, (*range(2, filters.ndim), 1, 0))
