"""Float convolutions and fully connected layers on our own matrix product."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dnnlfuse.graph.traits import is_int8, products_in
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


def direct(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node, native, threads = chain.head, space.target.native, space.target.threads
    if not native or not _beats_onednn(space, chain) or not (finish := Finish.of(chain)):
        return
    x, weight = node.operands[:2]
    if node.op == "conv":
        source, result = image_read(space, x), space.assemblies.layout_for(chain.output)
    else:
        source, result = Read.plain(x), Layout.plain(chain.output.type)
    divided = jobs.Jobs.of(node, native.panel, threads)
    weights = in_panels(weight, native.panel, "direct", [math.prod(weight.shape[1:])], jobs.in_depth_order)
    yield NativeProposal(
        "direct",
        (*jobs.layer_sizes(node, source.layout, result), *divided),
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
    if is_int8(node) or not jobs.is_one_product(node) or products_in(node) < jobs.FEWEST_PRODUCTS:
        return False
    if space.target.is_avx2:
        return True
    if node.op != "conv" or space.channel_block:
        return False
    is_shallow = math.prod(node.operands[1].shape[1:]) <= _SHALLOW
    return node.operands[0].shape[1] <= _IMAGE_CHANNELS or (
        is_shallow and not space.assemblies.layout_for(chain.output).is_dense
    )
