"""Fully connected layers, with their post-ops."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dnnlfuse.graph import Shape
from dnnlfuse.kernels.layer import Layer
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.post_ops import PostOps
from dnnlfuse.kernels.proposal import Proposal
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import cpu, operations
from dnnlfuse.onednn.sliding import POINTWISE
from dnnlfuse.selectors import Chain


def fully_connected(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    for layer in Layer.forms(space, chain.head):
        # Without AVX-512 VNNI, the int8 inner product is a generic GEMM, up to three times slower.
        if not layer.quantization or cpu.has(cpu.Isa.AVX512_CORE_VNNI):
            yield from _as_inner_product(space, chain, layer)
        yield from _as_convolution(space, chain, layer)


def _as_inner_product(space: Workspace, chain: Chain, layer: Layer) -> Iterator[Proposal]:
    rows = layer.x.shape[:-1]
    result = layer.stored(space, chain.output, Layout.plain(chain.output.type))
    for post_ops in PostOps.options(space, chain, result, lambda seen: _as_matrix(seen, rows)):
        given = layer.operands(Layout.plain(layer.x.type), layer.weight.shape, post_ops)
        found = operations.inner_product(
            _matrix(given.source.layout).descriptor,
            given.weight_descriptor,
            given.bias_descriptor,
            _matrix(post_ops.result).descriptor,
            given.attributes,
        )
        yield given.proposal(found)


def _as_convolution(space: Workspace, chain: Chain, layer: Layer) -> Iterator[Proposal]:
    """Rows are the pixels of a 1 x 1 convolution."""
    rows = layer.x.shape[:-1]
    as_batch = cpu.features().miscomputes_pointwise(math.prod(rows))

    def image(plain: Layout) -> Layout:
        count, features = _matrix(plain).shape
        return Layout.channels_last(
            plain.type.with_shape((count, features, 1, 1) if as_batch else (1, features, 1, count))
        )

    def project(operand: Layout) -> Layout | None:
        return image(operand) if _as_matrix(operand, rows) else None

    for post_ops in PostOps.options(space, chain, Layout.plain(chain.output.type), project):
        given = layer.operands(Layout.plain(layer.x.type), (*layer.weight.shape, 1, 1), post_ops)
        found = operations.convolution(
            image(given.source.layout).descriptor,
            given.weight_descriptor,
            given.bias_descriptor,
            image(post_ops.result).descriptor,
            POINTWISE,
            given.attributes,
        )
        yield given.proposal(found)


def _matrix(plain: Layout) -> Layout:
    return Layout.plain(plain.type.with_shape([math.prod(plain.shape[:-1]), plain.shape[-1]]))


def _as_matrix(operand: Layout, rows: Shape) -> Layout | None:
    """Once the leading axes are merged, an operand must vary along all of them or along none."""
    return _matrix(operand) if operand.shape[:-1] in (rows, (1,) * len(rows)) else None
