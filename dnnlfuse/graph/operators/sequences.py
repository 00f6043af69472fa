"""Batches of sequences, each with a length of its own. The first two axes are time and the batch."""

from __future__ import annotations

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite_with, expect_shape
from dnnlfuse.graph.traits import Traits
from dnnlfuse.graph.values import Value


def _steps_and_lengths(build: Builder, x: Value, lengths: Value, time_axis: int) -> tuple[Value, Value]:
    """As integers that broadcast to (batch, time)."""
    if x.rank < 2 or time_axis not in (0, 1):
        raise ValueError("expected time and the batch as the first two axes, in either order")
    expect_shape("tensor of lengths", lengths.type, [batch := x.shape[1 - time_axis]])
    steps = build("arange", count=x.shape[time_axis], dtype="int64")
    return steps, reshaped(build, build("cast_like", lengths, steps), (batch, 1))


def _batch_first(build: Builder, x: Value, time_axis: int) -> Value:
    """Also its own inverse."""
    return build("swap_axes", x, axes=(time_axis, 1))


@composite_with(Traits(parameters="lengths"))
def mask_sequences(build: Builder, x: Value, lengths: Value, *, time_axis: int, value: float) -> Value:
    inside = _batch_first(build, build("less", *_steps_and_lengths(build, x, lengths, time_axis)), time_axis)
    inside = reshaped(build, inside, inside.shape + (1,) * (x.rank - 2))
    return build("where", inside, x, build("full", shape=(), value=value, dtype=x.dtype.name))


@composite_with(Traits(parameters="lengths"))
def last_steps(build: Builder, x: Value, lengths: Value, *, time_axis: int) -> Value:
    _, lengths = _steps_and_lengths(build, x, lengths, time_axis)
    last = build("sub", lengths, build.constant(1, lengths.dtype))
    return build("gather_nd", _batch_first(build, x, time_axis), last, batch_axes=1)


@composite_with(Traits(parameters="lengths"))
def reverse_sequences(
    build: Builder, x: Value, lengths: Value, *, time_axis: int, strict: bool = False
) -> Value:
    """What lies beyond a sequence's length stays where it is. If `strict`, a negative length is an error."""
    steps, lengths = _steps_and_lengths(build, x, lengths, time_axis)
    if strict:
        lengths = build("in_range", lengths, role="length", limit=x.shape[time_axis] + 1)
    mirrored = build("sub", lengths, build("add", steps, build.constant(1, steps.dtype)))
    sources = build("where", build("less", steps, lengths), mirrored, steps)
    sources = build("expand_dims", sources, axes=(2,))
    result = build("gather_nd", _batch_first(build, x, time_axis), sources, batch_axes=1)
    return _batch_first(build, result, time_axis)
