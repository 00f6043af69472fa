"""Rounding weights alone to 4 or 8 bits, with a scale and a zero point for each block: see `graph.blocks`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dnnlfuse.graph import Array, Builder, Node, Shape, Value, blocks
from dnnlfuse.graph.queries import is_layer, traits_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.quantization.compensation import Factor, feedback_factor, round_with_feedback
from dnnlfuse.quantization.moments import InputMoments
from dnnlfuse.quantization.placement import objection_to_weights

_BLOCK_LENGTHS = {4: 32, 8: 128}
_SHORTEST_BLOCK = 16
_FLOATS = (FLOAT32, np.dtype(np.float16))
_FEWEST_TABLE_ELEMENTS, _NARROWEST_TABLE = 1 << 14, 32  # A smaller one may hold exact numbers, such as boxes.
_SHRINKAGES = (1.04, 1, 0.96, 0.92, 0.88, 0.84)
_CHUNK = 1 << 16  # Small enough for the temporaries to stay in cache.


class BlockWeight(NamedTuple):
    codes: Array
    scales: Array
    zero_points: Array
    bits: int
    row_shape: Shape

    def written(self, build: Builder) -> Value:
        parts = map(build.constant, (self.codes, self.scales, self.zero_points))
        return build("dequantize_blocks", *parts, bits=self.bits, row_shape=self.row_shape)


def weight_places(node: Node) -> tuple[int, ...]:
    """Which of its inputs are weights."""
    if is_layer(node):
        return (1,)
    if node.op in ("rnn", "rnn_variant"):
        return (1, 2)
    if traits_of(node).parameters == "indices" and (table := node.operands[0]).constant:
        is_large = table.rank == 2 and table.type.size >= _FEWEST_TABLE_ELEMENTS
        if (
            is_large
            and table.dtype in _FLOATS
            and node.attrs["axis"] % 2 == 0
            and table.shape[1] >= _NARROWEST_TABLE
        ):
            return (0,)
    return ()


def objection_to_blocks(node: Node) -> str | None:
    weights = [node.operands[place] for place in weight_places(node)]
    if objection := objection_to_weights(weights):
        return objection
    if node.op == "deconv" or node.attrs.get("groups", 1) > 1 or weights[0].rank > 4:
        return "only dense convolutions in one or two dimensions multiply by weights in blocks"
    if weights[0].dtype not in _FLOATS or not all(weight.type.size for weight in weights):
        return f"its weights are {weights[0].type}"
    if is_layer(node) and math.prod(weights[0].shape[1:]) < _SHORTEST_BLOCK:
        return "its filters are shorter than a block"
    return None


def round_in_blocks(node: Node, bits: int, moments: InputMoments | None = None) -> dict[int, BlockWeight]:
    """By their places among the inputs. Nothing averages a table's errors out, so it keeps 8 bits."""
    if weight_places(node) == (0,):
        table = node.operands[0].array()
        return {0: _rounded(table, 1, 8, table.shape[1], None)}
    found = {}
    for place in weight_places(node):
        weight = node.operands[place].array()
        row_rank = weight.ndim - 1 if is_layer(node) else 1
        width = math.prod(weight.shape[-row_rank:])
        length = min(_BLOCK_LENGTHS[bits], max(1 << (width - 1).bit_length(), _SHORTEST_BLOCK))
        found[place] = _rounded(weight, row_rank, bits, length, moments)
    return found


def _rounded(
    weight: Array, row_rank: int, bits: int, length: int, moments: InputMoments | None
) -> BlockWeight:
    row_shape, dtype, weight = weight.shape[-row_rank:], weight.dtype, weight.astype(FLOAT32, copy=False)
    width, top = math.prod(row_shape), (1 << bits) - 1
    rows = blocks.as_rows(weight, row_rank).reshape(-1, width)
    columns = blocks.as_rows(np.arange(width).reshape(row_shape), row_rank)  # As the moments have them.

    def in_blocks(lines: Array) -> Array:
        return np.pad(lines, [(0, 0), (0, -width % length)]).reshape(len(lines), -1, length)

    importance = moments.mean_squares()[:, columns] if moments else np.ones((1, width))
    importance = in_blocks((importance / (importance.max() or 1) + 1e-4).astype(FLOAT32))
    chunks = np.array_split(in_blocks(rows), min(math.ceil(rows.size / _CHUNK), len(rows)))
    grids = [_best_grids(chunk, importance, top) for chunk in chunks]
    scales, zero_points = (np.concatenate(parts) for parts in zip(*grids, strict=True))
    scales = np.maximum(scales.astype(dtype), np.finfo(dtype).smallest_subnormal)
    if moments:
        rows = _compensated(
            weight.reshape(-1, width), scales, zero_points, np.argsort(columns) // length, top, moments
        )[:, columns]
    codes = np.clip(np.rint(in_blocks(rows) / scales[..., None]) + zero_points[..., None], 0, top)
    shape = (*weight.shape[:-row_rank], scales.shape[1])
    return BlockWeight(
        blocks.packed(codes, bits).reshape(*shape, -1),
        scales.reshape(shape),
        zero_points.astype(np.uint8).reshape(shape),
        bits,
        row_shape,
    )


def _best_grids(weights: Array, importance: Array, top: int) -> tuple[Array, Array]:
    """For each block, the scale and zero point with the least error. With few codes, clipping pays."""
    low, high = weights.min(axis=2, initial=0), weights.max(axis=2, initial=0)
    whole = np.maximum(high / top - low / top, np.finfo(FLOAT32).tiny)
    if top > 15:
        return whole, np.rint(-low / whole)
    scales = np.multiply.outer(np.array(_SHRINKAGES, FLOAT32), whole)
    zero_points = np.clip(np.rint(top / 2 - (low + high) / 2 / scales), 0, top)
    sizes = np.abs(ideal := weights / whole[..., None])
    # Large weights matter more than their errors' squares say, so they are clipped less readily.
    costs = importance * (sizes + np.sqrt(np.mean(sizes**2, axis=2, keepdims=True)))
    lowest, shrunk = -zero_points[..., None], np.array(_SHRINKAGES, FLOAT32)[:, None, None]
    codes = np.clip(np.rint(ideal / shrunk[..., None]), lowest, lowest + top)
    energy = np.einsum("srbk,srbk,rbk->srb", codes, codes, costs)
    fitted = np.einsum("srbk,rbk->srb", codes, ideal * costs)  # The least squares scale for those codes.
    shrunk = np.where(energy > 0, fitted / np.maximum(energy, np.finfo(FLOAT32).tiny), shrunk)
    misses = np.clip(np.rint(ideal / shrunk[..., None]), lowest, lowest + top) * shrunk[..., None] - ideal
    best, scales = np.einsum("srbk,srbk,rbk->srb", misses, misses, costs).argmin(axis=0)[None], shrunk * whole
    return np.take_along_axis(scales, best, 0)[0], np.take_along_axis(zero_points, best, 0)[0]


def _compensated(
    rows: Array, scales: Array, zero_points: Array, block_of: Array, top: int, moments: InputMoments
) -> Array:
    """Each weight on its block's grid. `block_of` is for each column."""
    steps, zeros = np.ascontiguousarray(scales.T), np.ascontiguousarray(zero_points.T)

    def on_grids(part: Array, factor: Factor, blocks_in_order: Array) -> Array:
        def nearest(target: Array, k: int, _: Array) -> Array:
            step, zero = steps[blocks_in_order[k]], zeros[blocks_in_order[k]]
            return np.asarray(np.minimum(np.maximum(np.rint(target / step), -zero), top - zero) * step)

        return np.asarray(round_with_feedback(part[None], factor, nearest)[0])

    rows, mean = rows.copy(), moments.mean()
    for index, span in enumerate(moments.blocks):
        # About zero, since there may be no bias to take the mean error.
        products = moments.covariance(index) + mean[:, span, None] * mean[:, None, span]
        if factor := feedback_factor(products, moments.rows):
            rows[:, span] = on_grids(rows[:, span], factor, block_of[span][factor.order])
    return rows
