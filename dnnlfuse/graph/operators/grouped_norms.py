"""Normalisations over other axes than the last, spelled out in `layer_norm`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from dnnlfuse.graph.operators.registry import composite, expect_shape, positive_axis
from dnnlfuse.graph.values import Value

if TYPE_CHECKING:
    from dnnlfuse.graph.builder import Builder


@composite
def layer_norm_along(
    build: Builder, x: Value, gamma: Value, beta: Value, *, axis: int, epsilon: float
) -> Value:
    axis, last = positive_axis(axis, x.rank), x.rank - 1
    if axis == last:
        return build("layer_norm", x, gamma, beta, epsilon=epsilon)
    moved = build("transpose", x, axes=(*range(axis), *range(axis + 1, x.rank), axis))
    result = build("layer_norm", moved, gamma, beta, epsilon=epsilon)
    return build("transpose", result, axes=(*range(axis), last, *range(axis, last)))


@composite
def channel_groups(build: Builder, x: Value, *, groups: int) -> Value:
    """As (batch, groups, everything in a group)."""
    if x.rank < 2 or groups < 1 or x.shape[1] % groups:
        raise ValueError(f"its channels do not divide into {groups} groups")
    return build("reshape", x, shape=(x.shape[0], groups, math.prod(x.shape[1:]) // groups))


@composite
def group_norm(
    build: Builder, x: Value, gamma: Value, beta: Value, *, epsilon: float, groups: int | None = None
) -> Value:
    """By default each channel is a group. `gamma` and `beta` have a value for each channel or each group."""
    groups = x.shape[positive_axis(1, x.rank)] if groups is None else groups
    normal = build("layer_norm", build("channel_groups", x, groups=groups), epsilon=epsilon)
    result = build("reshape_like", normal, x)
    for op, role, vector in (("mul", "gamma", gamma), ("add", "beta", beta)):
        if vector.shape == (groups,) != x.shape[1:2]:
            owners = [channel * groups // x.shape[1] for channel in range(x.shape[1])]
            vector = build("gather", vector, build.constant(owners), axis=0)
        expect_shape(role, vector.type, x.shape[1:2])
        result = build(op, result, build("along_axis", vector, x, axis=1))
    return result
