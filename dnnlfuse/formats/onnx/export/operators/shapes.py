"""Reshapes, broadcasts, and tensors that are made from shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.writer import Operand, Size, Writer, element_type, writes
from dnnlfuse.graph import Shape, Value


def _reshape(out: Writer, x: Value, sizes: Sequence[Size]) -> str:
    return out.emit("Reshape", x, out.vector(sizes), allowzero=1 if 0 in sizes else None)


@writes("identity")
def identity(out: Writer, x: Value) -> Value:
    return x


@writes("checked")
def checked(out: Writer, x: Value, *, role: str, shape: Sequence[int | None]) -> Value:
    return x


@writes("reshape")
def reshape(out: Writer, x: Value, *, shape: Shape) -> str:
    return _reshape(out, x, shape)


@writes("flatten")
def flatten(out: Writer, x: Value, *, axis: int = 1) -> Operand:
    return x if (x.rank, axis) == (2, 1) else out.emit("Flatten", x, axis=axis)


@writes("reshape_like")
def reshape_like(
    out: Writer,
    x: Value,
    model: Value,
    *,
    span: Sequence[int | None] = (None, None),
    model_span: Sequence[int | None] = (None, None),
) -> Operand:
    if set(span) == set(model_span) == {None}:
        softmax = out.made_by(x, "softmax")
        return x if softmax and softmax.inputs[0] is model else out.emit("Reshape", x, out("shape_of", model))
    sizes = out.sizes(x)
    sizes[slice(*span)] = out.sizes(model)[slice(*model_span)]
    return _reshape(out, x, sizes)


@writes("reshape_by_rules")
def reshape_by_rules(out: Writer, x: Value, *, rules: Sequence[Sequence[Any]], reverse: bool = False) -> str:
    step, own = -1 if reverse else 1, out.sizes(x)
    unused = own[::step]
    sizes: list[Size] = []
    for kind, *numbers in rules:
        used = {"rest": len(unused), "merge": 2}.get(kind, 1)
        taken, unused = unused[:used], unused[used:]
        if kind == "merge":
            sizes.append(out.combine("Mul", *taken))
        elif kind == "split":
            sizes += [out.combine("Div", taken[0], max(numbers)) if n == -1 else n for n in numbers]
        elif kind != "drop":
            sizes += numbers or taken
    sizes = sizes[::step]
    if 0 in sizes:
        return _reshape(out, x, sizes)
    # ONNX's 0 keeps the size of the same axis, which often leaves a constant shape.
    return out.emit(
        "Reshape", x, out.vector(0 if [size] == own[at : at + 1] else size for at, size in enumerate(sizes))
    )


@writes("expand_dims")
def expand_dims(out: Writer, x: Value, *, axes: Shape) -> Operand:
    return out.emit("Unsqueeze", x, out.vector(axes)) if axes else x


@writes("squeeze")
def squeeze(out: Writer, x: Value, *, axes: Shape | None = None) -> Operand:
    if axes is None:  # Even the rank depends on the sizes.
        raise SizesNeeded
    return out.emit("Squeeze", x, out.vector(axes)) if axes else x


@writes("along_axis")
def along_axis(out: Writer, vector: Value, data: Value, *, axis: int) -> Value:
    if vector.rank != 1 or data.rank < 2:
        return vector
    return out("expand_dims", vector, axes=tuple(range(1, data.rank - axis % data.rank)))


@writes("transpose")
def transpose(out: Writer, x: Value, *, axes: Shape | None = None) -> str:
    return out.emit("Transpose", x, perm=[axis % x.rank for axis in axes or ()])


@writes("depth_to_space")
def depth_to_space(out: Writer, x: Value, *, block: int, blocks_first: bool = True) -> str:
    return out.emit("DepthToSpace", x, blocksize=block, mode="DCR" if blocks_first else "CRD")


@writes("space_to_depth")
def space_to_depth(out: Writer, x: Value, *, block: int) -> str:
    return out.emit("SpaceToDepth", x, blocksize=block)


@writes("broadcast_to", "expand", "expand_with")
def expand(out: Writer, x: Value, *, shape: Sequence[int | None]) -> str:
    return out.emit("Expand", x, out.vector(1 if size is None else size for size in shape))


def _expand_axes(out: Writer, x: Value, axes: Shape, sizes: Sequence[Size]) -> str:
    wanted = {axis % x.rank: size for axis, size in zip(axes, sizes, strict=True)}
    return out.emit("Expand", x, out.vector(wanted.get(axis, 1) for axis in range(x.rank)))


@writes("expand_axes")
def expand_axes(out: Writer, x: Value, *, axes: Shape, sizes: Shape) -> str:
    return _expand_axes(out, x, axes, sizes)


@writes("expand_like")
def expand_like(
    out: Writer, x: Value, model: Value, *, axes: Shape | None = None, model_axes: Shape = ()
) -> str:
    if axes is None:
        return out.emit("Expand", x, out("shape_of", model))
    return _expand_axes(out, x, axes, [out.size(model, axis) for axis in model_axes])


@writes("tile")
def tile(out: Writer, x: Value, *, counts: Shape, exact: bool = False) -> str:
    x = out("expand_dims", x, axes=tuple(range(len(counts) - x.rank)))
    return out.emit("Tile", x, out.vector((1,) * (x.rank - len(counts)) + tuple(counts)))


@writes("repeat")
def repeat(out: Writer, x: Value, *, axis: int, counts: Shape) -> Operand:
    if len(counts) > 1:
        return out("gather", x, out.constant(np.repeat(np.arange(len(counts)), counts)), axis=axis)
    axis, sizes = axis % x.rank, out.sizes(x)
    sizes[axis] = out.combine("Mul", sizes[axis], counts[0])
    copies = out("expand_axes", out("expand_dims", x, axes=(axis + 1,)), axes=(axis + 1,), sizes=counts)
    return _reshape(out, copies, sizes)


@writes("shape_of")
def shape_of(out: Writer, x: Value) -> str:
    return out.emit("Shape", x)


@writes("size_of")
def size_of(out: Writer, x: Value) -> str:
    return out.emit("Size", x)


@writes("full_like")
def full_like(out: Writer, model: Value, *, value: float, dtype: str | None = None) -> Value:
    return out("expand_like", out("full", shape=(), value=value, dtype=dtype or model.dtype.name), model)


def positions(out: Writer, x: Value, axis: int) -> str:
    """0, 1, 2 and so on, for as long as the axis is."""
    count = out.emit("Squeeze", out.vector([out.size(x, axis)]), out.vector([0]))
    return out.emit("Range", out.constant(0, np.int64), count, out.constant(1, np.int64))


@writes("arange_like")
def arange_like(
    out: Writer, model: Value, *, axis: int | None, start: float, step: float, repeats: int = 1
) -> str:
    if axis is None or repeats != 1:
        raise SizesNeeded
    first, stride = (out.constant(np.asarray(term).astype(model.dtype)) for term in (start, step))
    numbers = out.emit("Cast", positions(out, model, axis), to=element_type(model.dtype))
    return out.emit("Add", first, out.emit("Mul", numbers, stride))


@writes("mask_sequences")
def mask_sequences(out: Writer, x: Value, lengths: Value, *, time_axis: int, value: float) -> str:
    def along(vector: Operand, axis: int) -> str:
        return out.emit("Unsqueeze", vector, out.vector(other for other in range(x.rank) if other != axis))

    steps, ends = positions(out, x, time_axis), out.cast(lengths, np.int64)
    inside = out.emit("Less", along(steps, time_axis), along(ends, 1 - time_axis))
    return out.emit("Where", inside, x, out("full", shape=(), value=value, dtype=x.dtype.name))
