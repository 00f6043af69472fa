"""Fully connected layers, with their post-ops."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from dnnlfuse.graph import Shape
from dnnlfuse.kernels.onednn.layer import Layer
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.faults import fault_in
from dnnlfuse.onednn.platform import Isa
from dnnlfuse.onednn.problem import Problem, Sliding, TensorSpec
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import ONEDNN_TYPES, Layout
from dnnlfuse.plan.proposal import Proposal
from dnnlfuse.selectors import Chain

_POINTWISE = Sliding.uniform((1, 1))


def fully_connected(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    x, weight = chain.head.operands[:2]
    source, result = Layout.plain(x.type), Layout.plain(chain.output.type)
    as_matrix = functools.partial(_as_matrix, rows=x.shape[:-1])
    as_convolution = functools.partial(operations.convolution, sliding=_POINTWISE)
    for layer in Layer.forms(plan, chain):
        # Without AVX-512 VNNI, the int8 inner product is a generic GEMM, up to three times slower.
        if not layer.is_int8 or plan.target.platform.has(Isa.AVX512_CORE_VNNI):
            yield from layer.proposals(
                operations.inner_product, source, weight.shape, layer.stored(result), as_matrix
            )
        as_image = functools.partial(_as_image, rows=x.shape[:-1], as_batch=_needs_a_batch(layer))
        yield from layer.proposals(as_convolution, source, (*weight.shape, 1, 1), result, as_image)


def _needs_a_batch(layer: Layer) -> bool:
    """The rows are the pixels of one image, unless oneDNN has a fault for a line of that length."""
    x, weight = layer.chain.head.operands[:2]
    (units, features), rows = weight.shape, math.prod(x.shape[:-1])
    source = TensorSpec((1, features, 1, rows), ONEDNN_TYPES[layer.source_dtype])
    line = Problem(
        "convolution", source, TensorSpec((1, units, 1, rows)), TensorSpec((*weight.shape, 1, 1)), _POINTWISE
    )
    return fault_in(line, layer.plan.target.platform) is not None


def _as_matrix(operand: Layout, rows: Shape) -> Layout | None:
    """Once the leading axes are merged, an operand must vary along all of them or along none."""
    if operand.shape[:-1] not in (rows, (1,) * len(rows)):
        return None
    return Layout.plain(operand.type.with_shape([math.prod(operand.shape[:-1]), operand.shape[-1]]))


def _as_image(operand: Layout, rows: Shape, as_batch: bool) -> Layout | None:
    if not (matrix := _as_matrix(operand, rows)):
        return None
    count, features = matrix.shape
    shape = (count, features, 1, 1) if as_batch else (1, features, 1, count)
    return Layout.channels_last(operand.type.with_shape(shape))
