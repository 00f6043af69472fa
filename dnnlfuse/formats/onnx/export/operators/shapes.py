"""Reshapes, broadcasts, and tensors that are made from shapes."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.forks import Form, RanksDiffer
from dnnlfuse.formats.onnx.export.free_sizes import SizesNeeded
from dnnlfuse.formats.onnx.export.traced import Traced, counting
from dnnlfuse.formats.onnx.export.writer import Operand, Writer, writes, writes_if_needed
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.broadcasting import aligned
from dnnlfuse.sizes import alike, larger, smaller, varies
from dnnlfuse.sizes.size import bounds

_MOST_DOUBTFUL_AXES = 4


def _reshape(out: Writer, x: Value, sizes: Sequence[int], keeps: bool = False) -> Value:
    """With `keeps`, a size that stays on its axis is written as 0, which often leaves a constant shape."""
    stays = [keeps and at < x.rank and alike(size, x.shape[at]) for at, size in enumerate(sizes)]
    listed = [0 if kept else size for size, kept in zip(sizes, stays, strict=True)]
    if any(
        bounds(size)[0] <= 0 and not alike(size, -1)
        for size, kept in zip(sizes, stays, strict=True)
        if not kept
    ):
        result = out.emit("Reshape", x, out.vector(sizes), allowzero=1)
    else:
        result = out.emit("Reshape", x, out.vector(listed))
    return out.value(result, [_inferred(x, sizes) if alike(size, -1) else size for size in sizes])


def _inferred(x: Value, sizes: Sequence[int]) -> int | None:
    """What -1 stands for, if the other sizes cancel against those of `x`."""
    own, divisor = list(x.shape), 1
    for size in sizes:
        if same := [at for at, other in enumerate(own) if alike(size, other)]:
            del own[same[0]]
        elif not alike(size, -1):
            divisor *= size
    return None if varies(divisor) or not divisor else math.prod(own) // divisor


@writes("identity")
def identity(out: Writer, x: Value) -> Value:
    return x


@writes("checked")
def checked(out: Writer, x: Value, *, role: str, shape: Sequence[int | None]) -> Value:
    if x.rank != len(shape):
        raise ValueError(f"its {role} has rank {x.rank}, expected {len(shape)}")
    return x


@writes("reshape")
def reshape(out: Writer, x: Value, *, shape: Shape) -> Value:
    if not any(bounds(size)[0] < 0 for size in shape if varies(size)):
        return _reshape(out, x, shape)
    # A free size that could be -1 tells nothing of the result.
    return out.value(out.emit("Reshape", x, out.vector(shape), allowzero=1), [None] * len(shape))


@writes("flatten")
def flatten(out: Writer, x: Value, *, axis: int = 1) -> Value:
    shape = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    return x if (x.rank, axis) == (2, 1) else out.value(out.emit("Flatten", x, axis=axis), shape)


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
        if (softmax and softmax.inputs[0] is model) or alike(x.shape, model.shape):
            return x
    sizes = list(x.shape)
    sizes[slice(*span)] = model.shape[slice(*model_span)]
    return _reshape(out, x, sizes)


@writes("reshape_by_rules")
def reshape_by_rules(
    out: Writer, x: Value, *, rules: Sequence[Sequence[Any]], reverse: bool = False
) -> Value:
    step = -1 if reverse else 1
    unused, sizes = x.shape[::step], list[int]()
    for kind, *numbers in rules:
        used = {"rest": len(unused), "merge": 2}.get(kind, 1)
        if used > len(unused) and kind != "size":
            raise ValueError("its target shape refers to more axes than the data has")
        taken, unused = unused[:used], unused[used:]
        if kind == "merge":
            sizes.append(math.prod(taken))
        elif kind == "split":
            sizes += [taken[0] // max(numbers) if n == -1 else n for n in numbers]
        elif kind != "drop":
            sizes += numbers or taken
    return _reshape(out, x, sizes[::step], keeps=True)


@writes("expand_dims")
def expand_dims(out: Writer, x: Value, *, axes: Shape) -> Operand:
    return out.emit("Unsqueeze", x, out.vector(axes)) if axes else x


@writes("squeeze")
def squeeze(out: Writer, x: Value, *, axes: Shape | None = None) -> Operand:
    if axes is None:
        axes = tuple(axis for axis, size in enumerate(x.shape) if alike(size, 1))
        if free := [axis for axis, size in enumerate(x.shape) if varies(size)]:
            raise RanksDiffer(_squeezings(out, x, axes, free))
    return out.emit("Squeeze", x, out.vector(axes)) if axes else x


def _squeezings(out: Writer, x: Value, units: Shape, free: Sequence[int]) -> list[Form]:
    """One for each choice of the free sizes that are 1."""
    if len(free) > _MOST_DOUBTFUL_AXES:
        raise SizesNeeded
    are_units = [Traced(out, out.number(x.shape[axis], np.int64)) == 1 for axis in free]
    forms = []
    for choice in itertools.product((False, True), repeat=len(free)):
        flags = (flag if chosen else ~flag for flag, chosen in zip(are_units, choice, strict=True))
        axes = (*units, *itertools.compress(free, choice))
        write = functools.partial(out.add, "squeeze", [x], {"axes": axes})
        forms.append(Form(functools.reduce(operator.and_, flags).value, write))
    return forms


@writes("along_axis")
def along_axis(out: Writer, vector: Value, data: Value, *, axis: int) -> Value:
    if vector.rank != 1 or data.rank < 2:
        return vector
    return out("expand_dims", vector, axes=tuple(range(1, data.rank - axis % data.rank)))


@writes("transpose")
def transpose(out: Writer, x: Value, *, axes: Shape | None = None) -> str:
    return out.emit("Transpose", x, perm=[axis % x.rank for axis in axes or ()])


@writes("depth_to_space")
def depth_to_space(out: Writer, x: Value, *, block: int, blocks_first: bool = True) -> Operand:
    if x.dtype.kind == "f":  # ONNX Runtime has no other kernel.
        return out.emit("DepthToSpace", x, blocksize=block, mode="DCR" if blocks_first else "CRD")
    # The same shape, from which the composite sees that the channels divide.
    x = out("reshape", x, shape=(x.shape[0], x.shape[1] // block**2 * block**2, *x.shape[2:]))
    return out.spelled_out("depth_to_space", x, block=block, blocks_first=blocks_first)[0]


@writes("space_to_depth")
def space_to_depth(out: Writer, x: Value, *, block: int, blocks_first: bool = True) -> Operand:
    if blocks_first and x.dtype.kind == "f":
        return out.emit("SpaceToDepth", x, blocksize=block)
    batch, channels, height, width = x.shape
    rows, columns = height // block, width // block
    x = out("reshape", x, shape=(batch, channels, rows, block, columns, block))
    x = out("transpose", x, axes=(0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4))
    return out("reshape", x, shape=(batch, channels * block * block, rows, columns))


@writes("expand_with")
def expand_with(out: Writer, x: Value, *, shape: Shape) -> Value:
    rank = max(x.rank, len(shape))
    pairs = zip(aligned(x.shape, rank), aligned(tuple(shape), rank), strict=True)
    return out.value(out.emit("Expand", x, out.vector(shape)), [_broadcast(*pair) for pair in pairs])


def _broadcast(first: int, second: int) -> int | None:
    """A free size may be 1, and then gives way."""
    if alike(first, 1) or alike(second, 1):
        return second if alike(first, 1) else first
    plain = [size for size in (first, second) if not varies(size)]
    return plain[0] if plain else first if alike(first, second) else None


@writes("broadcast_to", "expand")
def expand(out: Writer, x: Value, *, shape: Sequence[int | None]) -> Value:
    result = out.emit("Expand", x, out.vector(1 if size is None else size for size in shape))
    own = aligned(x.shape, len(shape))
    return out.value(result, [old if new is None else new for old, new in zip(own, shape, strict=True)])


@writes_if_needed("fit_beside")
def fit_beside(out: Writer, x: Value, neighbour: Value, *, axis: int) -> Value:
    shape = tuple(1 if at == axis % x.rank else size for at, size in enumerate(neighbour.shape))
    return out("expand_with", x, shape=shape) if x.rank == neighbour.rank else x


@writes("expand_like")
def expand_like(out: Writer, x: Value, model: Value, **axes: Any) -> Value:
    """Written even if `x` is stored, which keeps the file small."""
    if axes.get("axes") is None:
        return expand(out, x, shape=model.shape)
    return out.spelled_out("expand_like", x, model, **axes)[0]


@writes("tile")
def tile(out: Writer, x: Value, *, counts: Shape, exact: bool = False) -> Value:
    x = out("expand_dims", x, axes=tuple(range(len(counts) - x.rank)))
    counts = aligned(tuple(counts), x.rank)
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return out.value(out.emit("Tile", x, out.vector(counts)), shape)


@writes("repeat")
def repeat(out: Writer, x: Value, *, axis: int, counts: Shape) -> Operand:
    if len(counts) > 1:
        return out("gather", x, out.constant(np.repeat(np.arange(len(counts)), counts)), axis=axis)
    axis, sizes = axis % x.rank, list(x.shape)
    sizes[axis] *= counts[0]
    copies = out("expand_axes", out("expand_dims", x, axes=(axis + 1,)), axes=(axis + 1,), sizes=counts)
    return _reshape(out, copies, sizes)


@writes("full_like")
def full_like(out: Writer, model: Value, *, value: float, dtype: str | None = None) -> Value:
    return out("expand_like", out("full", shape=(), value=value, dtype=dtype or model.dtype.name), model)


@writes("arange")
def arange(out: Writer, *, count: int, dtype: str, start: float = 0, step: float = 1) -> Value:
    zero, one = (out.constant(number, np.int64) for number in (0, 1))
    places = out.value(out.emit("Range", zero, out.number(count, np.int64), one), [count])
    numbers = out.cast(places, dtype)
    numbers = numbers if alike(step, 1) else out("mul", numbers, out.number(step, dtype))
    return numbers if alike(start, 0) else out("add", numbers, out.number(start, dtype))


@writes_if_needed("arange_like")
def arange_like(
    out: Writer, model: Value, *, axis: int | None, start: float, step: float, repeats: int = 1
) -> Value:
    shape = model.shape if axis is None else (model.shape[axis],)
    count = math.prod(shape)
    numbers = out(
        "arange", count=(count + repeats - 1) // repeats, dtype=model.dtype.name, start=start, step=step
    )
    if repeats > 1:
        numbers = out("gather", numbers, (counting(out, count) / repeats).value, axis=0)
    return numbers if len(shape) == 1 else out("reshape", numbers, shape=shape)


@writes("diagonal")
def diagonal(out: Writer, x: Value, *, offset: int, axes: Shape) -> Value:
    x = out("move_axes", x, sources=axes, targets=(-2, -1))
    *others, rows, columns = x.shape
    down, across = max(-offset, 0), max(offset, 0)
    count = larger(smaller(rows - down, columns - across), 0)
    places = out("arange", count=count, dtype="int64", start=down * columns + across, step=columns + 1)
    return out("gather", out("reshape", x, shape=(*others, rows * columns)), places, axis=-1)
