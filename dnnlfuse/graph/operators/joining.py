"""Making a larger tensor of several, or of copies of one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dnnlfuse.graph.broadcasting import broadcast_shapes, positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite
from dnnlfuse.graph.values import Shape, Value
from dnnlfuse.sizes import alike


def broadcast(build: Builder, x: Value, shape: Sequence[int]) -> Value:
    if alike(tuple(shape), x.shape):
        return x
    return build("broadcast_to", x, shape=tuple(shape))


@composite
def stack(build: Builder, *parts: Value, axis: int) -> Value:
    return build("concat", *(build("expand_dims", part, axes=(axis,)) for part in parts), axis=axis)


@composite
def fit_beside(build: Builder, x: Value, neighbour: Value, *, axis: int) -> Value:
    """Broadcast the axes of size 1 in `x`, so that it can be joined to `neighbour` along `axis`."""
    axis = positive_axis(axis, x.rank)
    sizes = enumerate(zip(x.shape, neighbour.shape, strict=False))
    shape = [other if size == 1 and at != axis else size for at, (size, other) in sizes]
    return broadcast(build, x, shape) if x.rank == neighbour.rank else x


@composite
def side_by_side(build: Builder, *parts: Value, as_columns: bool = False) -> Value:
    """Join along axis 1. Vectors are joined end to end, unless they are taken `as_columns`."""
    vector = (-1, 1) if as_columns else (-1,)
    parts = tuple(part if part.rank > 1 else reshaped(build, part, vector) for part in parts)
    return build("concat", *parts, axis=int(parts[0].rank > 1))


@composite
def expand(build: Builder, x: Value, *, shape: Sequence[int | None]) -> Value:
    """Broadcast to `shape`, in which None keeps a size."""
    present = (1,) * (len(shape) - x.rank) + x.shape
    return broadcast(
        build, x, [size if wanted is None else wanted for size, wanted in zip(present, shape, strict=False)]
    )


@composite
def expand_with(build: Builder, x: Value, *, shape: Shape) -> Value:
    """Broadcast as if against a tensor of this shape, whose sizes of 1 give way too."""
    return broadcast(build, x, broadcast_shapes(x.shape, shape))


@composite
def expand_axes(build: Builder, x: Value, *, axes: Shape, sizes: Shape) -> Value:
    wanted = {positive_axis(axis, x.rank): size for axis, size in zip(axes, sizes, strict=True)}
    return broadcast(build, x, [wanted.get(axis, size) for axis, size in enumerate(x.shape)])


@composite
def expand_like(
    build: Builder, x: Value, model: Value, *, axes: Shape | None = None, model_axes: Shape = ()
) -> Value:
    """Broadcast `axes` to the sizes of `model_axes`, or by default to the model's whole shape."""
    if axes is None:
        return broadcast(build, x, model.shape)
    sizes = tuple(model.shape[positive_axis(axis, model.rank)] for axis in model_axes)
    return build("expand_axes", x, axes=axes, sizes=sizes)


def copies(build: Builder, x: Value, counts: Sequence[int], of_elements: bool) -> Value:
    """Broadcast a new axis beside each one that grows, then merge the two."""
    if any(count < 0 for count in counts):
        raise ValueError("its number of copies is negative")
    single: list[int] = []
    copied: list[int] = []
    step = 1 if of_elements else -1
    for size, count in zip(x.shape, counts, strict=True):
        single += [size] if count == 1 else [size, 1][::step]
        copied += [size] if count == 1 else [size, count][::step]
    merged = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return reshaped(build, broadcast(build, reshaped(build, x, single), copied), merged)


@composite
def tile(build: Builder, x: Value, *, counts: Shape, exact: bool = False) -> Value:
    """The shape and the counts are matched from the right. If `exact`, there is a count for each axis."""
    if exact and len(counts) != x.rank:
        raise ValueError(f"it has {len(counts)} counts for {x.rank} axes")
    x = reshaped(build, x, (1,) * (len(counts) - x.rank) + x.shape)
    return copies(build, x, (1,) * (x.rank - len(counts)) + tuple(counts), of_elements=False)


@composite
def repeat(build: Builder, x: Value, *, axis: int, counts: Shape) -> Value:
    """Repeat each element in place. There is one count for all, or one for each."""
    axis = positive_axis(axis, x.rank)
    if len(counts) == 1:
        return copies(build, x, [counts[0] if at == axis else 1 for at in range(x.rank)], of_elements=True)
    if len(counts) != x.shape[axis]:
        raise ValueError(f"it has {len(counts)} counts for {x.shape[axis]} elements")
    parts = build.add("split_evenly", [x], {"axis": axis, "parts": len(counts)}, len(counts))
    repeated = (
        build("expand_axes", part, axes=(axis,), sizes=(count,))
        for part, count in zip(parts, counts, strict=True)
    )
    return build("concat", *repeated, axis=axis)


@composite
def common_precision(build: Builder, *tensors: Value, narrow: bool = False) -> Sequence[Value]:
    """Those of float16 and float32 take the wider type among them, or the narrower. Others stay."""
    mixed = [x for x in tensors if x.dtype in (np.float16, np.float32)]
    ranked = sorted(mixed, key=lambda x: x.dtype.itemsize, reverse=not narrow)
    return [build("cast_like", x, ranked[0]) if x in mixed else x for x in tensors]
