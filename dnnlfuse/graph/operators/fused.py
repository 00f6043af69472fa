"""Operators that stand for a whole subgraph. Passes make them for our C kernels, and no file holds one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.graph.graph import Graph, Node
from dnnlfuse.graph.operators.normalization import layer_norm, row_means, softmax
from dnnlfuse.graph.registry import like_first, operator, primitive
from dnnlfuse.graph.traits import Traits, has_batch_of_rows, has_constant_parameters
from dnnlfuse.graph.values import Array, Shape, TensorType

GUARDS = (None, "empty rows", "NaN")
"""What attention turns into weights of zero: nothing, the rows that are wholly masked, or any NaN."""


def whole_batches(query: Shape, batches: Sequence[Shape]) -> list[Shape]:
    """With their first sizes, which are left out so that a batch can run in slices."""
    total = math.prod(query[:-2])
    return [(total // math.prod(rest), *rest) if rest is not None else () for rest in batches]


def _attention_type(
    query: TensorType, key: TensorType, value: TensorType, *_: TensorType, batches: Sequence[Shape], **__: Any
) -> TensorType:
    return query.with_shape((*whole_batches(query.shape, batches)[0], query.shape[-2], value.shape[-1]))


def _attends_within_samples(node: Node) -> bool:
    return all(
        rest is not None
        and (
            value.rank < len(rest) + 3 or value.shape[0] == 1
            if value.constant
            else value.rank == len(rest) + 3
        )
        for value, rest in zip((node.output, *node.operands), node.attrs["batches"], strict=True)
    )


def _attention_products(node: Node) -> int:
    (keys, depth), width = node.operands[1].shape[-2:], node.output.shape[-1]
    return math.prod(node.output.shape[:-1]) * keys * (depth + width)


@operator(
    _attention_type, Traits(separable=_attends_within_samples, products=_attention_products), foldable=False
)
def attention(
    *operands: Array,
    batches: Sequence[Shape],
    scale: float,
    scoring: Graph,
    weighting: Graph,
    guard: str | None,
) -> Array:
    """weighting(softmax(scoring(scale * query . key))) . value, where both bodies also take the masks.

    The result, and then each operand, has an entry in `batches`. An operand's leading axes broadcast to its
    entry, and all entries run through the same matrices in the same order.
    """
    result, *own = whole_batches(operands[0].shape, batches)
    query, key, value, *masks = (
        np.broadcast_to(x, (*batch, *(1, 1, *x.shape)[-2:])).reshape(-1, *(1, 1, *x.shape)[-2:])
        for x, batch in zip(operands, own, strict=True)
    )
    scores = _evaluated(scoring, [scale * query @ key.swapaxes(1, 2), *masks])
    weights = softmax(scores, axis=-1)
    if guard:
        is_zero = np.isnan(weights) if guard == "NaN" else np.isneginf(scores).all(-1, keepdims=True)
        weights = np.where(is_zero, 0, weights)
    attended: Array = _evaluated(weighting, [weights, *masks]) @ value
    return attended.reshape(*result, *attended.shape[1:])


def _evaluated(body: Graph, operands: Sequence[Array]) -> Array:
    arrays = dict(zip((item.value for item in body.inputs), operands, strict=False))
    for node in body.nodes:
        [result] = primitive(node.op).run([arrays[value] for value in node.operands], node.attrs)
        arrays[node.output] = np.asarray(result, node.output.dtype)
    return arrays[body.outputs[0].value]


@operator(like_first, Traits(parameters="weights", separable=has_batch_of_rows))
def rms_norm(x: Array, gamma: Array | None = None, *, epsilon: float) -> Array:
    """Over the last axis."""
    result: Array = x / np.sqrt(row_means(np.square(x)) + epsilon)
    return result if gamma is None else result * gamma


@operator(like_first, Traits(parameters="weights", separable=has_constant_parameters, carries="anything"))
def grouped_norm(x: Array, gamma: Array, beta: Array, *, groups: int, epsilon: float) -> Array:
    """`gamma` and `beta` have a value for each channel."""
    normal = layer_norm(x.reshape(len(x), groups, -1), epsilon=epsilon).reshape(*x.shape[:2], -1)
    return np.asarray(normal * gamma[:, None] + beta[:, None]).reshape(x.shape)
