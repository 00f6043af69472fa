"""Normalisations over other axes than the last, spelled out in `layer_norm`."""

from __future__ import annotations

import math

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite, composite_with, expect_shape
from dnnlfuse.graph.traits import Traits
from dnnlfuse.graph.values import Shape, Value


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


@composite_with(Traits(parameters="weights"))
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


@composite
def over_trailing_axes(build: Builder, x: Value, *, op: str, axis: int) -> Value:
    """A softmax or its like, which takes all the axes from `axis` on as one."""
    merged = reshaped(build, x, _merged_from(x, axis))
    return reshaped(build, build(op, merged, axis=-1), x.shape)


@composite
def layer_norm_from(
    build: Builder, x: Value, gamma: Value, beta: Value | None, *, axis: int, epsilon: float
) -> Value:
    """Over all the axes from `axis` on. `gamma` and `beta` broadcast."""
    merged = reshaped(build, x, _merged_from(x, axis))
    if all(part is None or part.shape == x.shape[axis:] for part in (gamma, beta)):
        vectors = (part and reshaped(build, part, merged.shape[-1:]) for part in (gamma, beta))
        return reshaped(build, build("layer_norm", merged, *vectors, epsilon=epsilon), x.shape)
    scaled = build("mul", reshaped(build, build("layer_norm", merged, epsilon=epsilon), x.shape), gamma)
    return build("add", scaled, beta) if beta else scaled


@composite
def mean_from(build: Builder, x: Value, *, axis: int) -> Value:
    """Over all the axes from `axis` on, which stay with size 1."""
    return build(
        "reduce", x, function="mean", axes=tuple(range(positive_axis(axis, x.rank), x.rank)), keep=True
    )


def _merged_from(x: Value, axis: int) -> Shape:
    axis = positive_axis(axis, x.rank)
    return (*x.shape[:axis], math.prod(x.shape[axis:]))
