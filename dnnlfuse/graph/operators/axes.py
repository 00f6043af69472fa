"""Adding, removing and reordering axes. All of it comes down to reshapes and transposes."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite, composite_with
from dnnlfuse.graph.traits import REARRANGEMENT
from dnnlfuse.graph.values import Shape, Value


def distinct_axes(axes: Shape, rank: int) -> list[int]:
    """Counted from the front, in the order given."""
    found = [positive_axis(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(f"the axes {tuple(axes)} name one twice")
    return found


def _transposed(build: Builder, x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else build("transpose", x, axes=tuple(order))


@composite_with(REARRANGEMENT)
def expand_dims(build: Builder, x: Value, *, axes: Shape) -> Value:
    """`axes` are the places of the new axes in the result."""
    sizes = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.rank + len(axes))):
        sizes.insert(axis, 1)
    return reshaped(build, x, sizes)


@composite_with(REARRANGEMENT)
def squeeze(build: Builder, x: Value, *, axes: Shape | None = None) -> Value:
    """By default every axis of size 1 goes."""
    units = {axis for axis, size in enumerate(x.shape) if size == 1}
    gone = units if axes is None else set(distinct_axes(axes, x.rank))
    if gone - units:
        raise ValueError(f"axis {min(gone - units)} cannot be removed, since its size is not 1")
    return reshaped(build, x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@composite
def at_least(build: Builder, x: Value, *, rank: int) -> Value:
    """NumPy's atleast_1d, 2d and 3d: the first two axes are added in front, and the third behind."""
    sizes = (1,) * (min(rank, 2) - x.rank) + x.shape
    return reshaped(build, x, sizes + (1,) * (rank - len(sizes)))


@composite
def starting_at_axis(build: Builder, x: Value, model: Value, *, axis: int) -> Value:
    """`x`, shaped to broadcast against `model` with its first axis at `axis`, unless it has every axis."""
    if x.rank == model.rank or x.type.size == 1:
        return x
    if (behind := model.rank - positive_axis(axis, model.rank) - x.rank) < 0:
        raise ValueError(f"{x.rank} axes from axis {axis} on do not fit into {model.rank}")
    return reshaped(build, x, x.shape + (1,) * behind)


@composite_with(REARRANGEMENT)
def swap_axes(build: Builder, x: Value, *, axes: Shape) -> Value:
    first, second = (positive_axis(axis, x.rank) for axis in axes)
    order = list(range(x.rank))
    order[first], order[second] = second, first
    return _transposed(build, x, order)


@composite
def move_axes(build: Builder, x: Value, *, sources: Shape, targets: Shape) -> Value:
    """The other axes keep their order."""
    moved = dict(zip(distinct_axes(targets, x.rank), distinct_axes(sources, x.rank), strict=True))
    others = (axis for axis in range(x.rank) if axis not in moved.values())
    return _transposed(build, x, [moved[axis] if axis in moved else next(others) for axis in range(x.rank)])


def _image_shape(x: Value, block: int) -> Shape:
    if x.rank != 4 or block < 1:
        raise ValueError("expected data of (batch, channels, height, width), and a positive block size")
    return x.shape


@composite
def depth_to_space(build: Builder, x: Value, *, block: int, blocks_first: bool = True) -> Value:
    """The channels run over (row, column, channel), or else over (channel, row, column)."""
    batch, depth, height, width = _image_shape(x, block)
    channels, left_over = divmod(depth, block * block)
    if left_over:
        raise ValueError(f"{depth} channels do not divide into blocks of {block} by {block}")
    parts, order = (
        ((block, block, channels), (0, 3, 4, 1, 5, 2))
        if blocks_first
        else ((channels, block, block), (0, 1, 4, 2, 5, 3))
    )
    x = _transposed(build, reshaped(build, x, (batch, *parts, height, width)), order)
    return reshaped(build, x, (batch, channels, height * block, width * block))


@composite
def space_to_depth(build: Builder, x: Value, *, block: int, blocks_first: bool = True) -> Value:
    """The inverse of `depth_to_space`."""
    batch, channels, height, width = _image_shape(x, block)
    if height % block or width % block:
        raise ValueError(f"an image of {height} by {width} does not divide into blocks of {block}")
    rows, columns = height // block, width // block
    x = reshaped(build, x, (batch, channels, rows, block, columns, block))
    x = _transposed(build, x, (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4))
    return reshaped(build, x, (batch, channels * block * block, rows, columns))
