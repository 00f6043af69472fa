"""Float convolutions and fully connected layers on our own matrix product."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dnnlfuse.graph import Array, Constant, Value
from dnnlfuse.graph.queries import (
    is_depthwise,
    is_int8,
)
from dnnlfuse.kernels import jobs
from dnnlfuse.kernels.finish import Finish
from dnnlfuse.kernels.images import image_read
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.panels import in_panels
from dnnlfuse.kernels.proposal import NativeProposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.selectors import Chain

_IMAGE_CHANNELS = 4
_SHALLOW = 64
_MOST_MERGED = 8


def direct(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node, native, threads = chain.head, space.target.native, space.target.threads
    if not native or not _beats_onednn(space, chain) or not (finish := Finish.of(chain)):
        return
    x, stated_groups = node.operands[0], node.attrs.get("groups", 1)
    if not (groups := _whole_panel_groups(stated_groups, len(finish.bias), native.panel)):
        return
    weight = _merged(node.operands[1], stated_groups, stated_groups // groups)
    if node.op == "conv":
        source, result = image_read(space, x), space.assemblies.layout_for(chain.output)
    else:
        source, result = Read.plain(x), Layout.plain(chain.output.type)
    divided = jobs.Jobs.of(node, native.panel, threads, groups=groups)
    weights = in_panels(weight, space.target)
    yield NativeProposal(
        "direct",
        (*jobs.layer_sizes(node, source.layout, result, groups), *divided, groups),
        (source, weights, *finish.reads(jobs.dense_layout(node, result), native.panel)),
        result,
        scratch=threads * divided.scratch_rows * jobs.FLOAT_ROW_BYTES,
        post_ops=finish.names,
        may_overwrite=finish.addend_before,
    )


def _beats_onednn(space: Workspace, chain: Chain) -> bool:
    """oneDNN's AVX2 kernels reach two thirds of the peak. Those for AVX-512 leave little to gain, except on
    an image's few channels, and where writing into a concatenation spares a copy.
    """
    node = chain.head
    if is_int8(node) or is_depthwise(node) or not jobs.is_worthwhile(space, node):
        return False
    if space.target.is_avx2:
        return True
    if node.op != "conv" or node.attrs.get("groups", 1) > 1 or space.channel_block:
        return False
    is_shallow = math.prod(node.operands[1].shape[1:]) <= _SHALLOW
    return node.operands[0].shape[1] <= _IMAGE_CHANNELS or (
        is_shallow and not space.assemblies.layout_for(chain.output).is_dense
    )


def _whole_panel_groups(groups: int, filters: int, panel: int) -> int | None:
    """How many are left once neighbours merge until each fills whole panels. None if that wastes too much."""
    if groups == 1:
        return 1
    merging = panel // math.gcd(filters // groups, panel)
    return groups // merging if groups % merging == 0 and merging <= _MOST_MERGED else None


def _merged(weight: Value, groups: int, merging: int) -> Value:
    """Each filter has zeros for the channels of the groups that merge with its own."""
    if merging == 1:
        return weight
    assert weight.constant
    filters, channels, *kernel = weight.shape
    type = weight.type.with_shape((filters, merging * channels, *kernel))

    def spread(array: Array) -> Array:
        wide = np.zeros((filters, merging, channels, *kernel), array.dtype)
        wide[np.arange(filters), np.arange(filters) // (filters // groups) % merging] = array
        return wide.reshape(type.shape)

    return Value.holding(Constant.derived(type, ("merged groups", groups), spread, weight.constant))
