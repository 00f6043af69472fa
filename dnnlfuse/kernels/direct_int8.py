"""int8 convolutions and fully connected layers on our own matrix product, for AVX2 without VNNI."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator

import numpy as np

from dnnlfuse.graph import Array, Constant, Node, TensorType, Value
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import (
    weight_storage,
    window_of,
)
from dnnlfuse.kernels import jobs
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.proposal import NativeProposal, Read
from dnnlfuse.kernels.requantization import Requantization
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.native.library import Native
from dnnlfuse.onednn.memory import aligned_bytes
from dnnlfuse.selectors import Chain

_STEP = 4
_LINE = 64
_LEAST_DEPTH = 192
# A job's rows should stay in the second-level cache.
_BLOCK_BYTES = 256 << 10


def direct_int8(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node, native, threads = chain.head, space.target.native, space.target.threads
    if not native or not _beats_onednn(space, node) or not (how := Requantization.of(space, chain)):
        return
    x, weight = node.operands[:2]
    source = jobs.dense_layout(node, space.layout_of(x))
    result = jobs.dense_layout(node, Layout.plain(chain.output.type))
    row_bytes = math.prod(weight.shape[1:]) // _LINE * _LINE + 2 * _LINE | _LINE
    divided = jobs.Jobs.of(
        node, native.panel, threads, min(max(_BLOCK_BYTES // row_bytes, 6), jobs.MOST_ROWS)
    )
    row_bytes *= not _reads_rows_in_place(node)
    yield NativeProposal(
        "direct_int8",
        (*jobs.layer_sizes(node, source, result), *divided, row_bytes),
        (
            Read(x, source),
            _in_runs(Value.holding(weight_storage(node).codes), native),
            *how.reads(result, native.panel),
        ),
        result,
        scratch=threads * divided.scratch_rows * row_bytes,
        post_ops=how.finish.names,
        precision="int8",
        may_overwrite=how.finish.addend_before,
    )


def _beats_onednn(space: Workspace, node: Node) -> bool:
    """A shallow filter has large codes, and so short runs."""
    if not space.target.has_slow_int8 or node.attrs.get("groups", 1) > 1:
        return False
    _, channels, *kernel = node.operands[1].shape
    suits = channels * math.prod(kernel) >= _LEAST_DEPTH or channels % _STEP > 0
    return suits and jobs.is_worthwhile(space, node)


def _reads_rows_in_place(layer: Node) -> bool:
    if layer.operands[1].shape[1] % _STEP:
        return False
    return layer.op == "fc" or ((window := window_of(layer)).is_pointwise and set(window.strides) == {1})


def _in_runs(weight: Value, native: Native) -> Read:
    """As direct_int8.c packs them. There is room for runs of one step, but it is seldom touched."""
    assert weight.constant
    filters, depth = weight.shape[0], math.prod(weight.shape[1:])
    panels, steps = math.ceil(filters / native.panel), math.ceil(depth / _STEP)
    type = TensorType((panels * _LINE * (2 * steps + steps // _LINE + 3),), UINT8)

    def pack(codes: Array) -> Array:
        rows = np.pad(
            np.moveaxis(codes, 1, -1).reshape(filters, depth),
            [(0, -filters % native.panel), (0, -depth % _STEP)],
        )
        by_step = (
            np.ascontiguousarray(rows)
            .view(np.int32)
            .reshape(panels, native.panel, steps)
            .swapaxes(1, 2)
            .copy()
        )
        packed = aligned_bytes(type.nbytes)
        native.function("pack_runs")(
            by_step.ctypes, ctypes.c_int64(panels), ctypes.c_int64(steps), packed.ctypes
        )
        return packed

    return Read.plain(Value.holding(Constant.derived(type, "runs", pack, weight.constant)))
