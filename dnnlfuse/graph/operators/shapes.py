"""Operators that move elements without computing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Node
from dnnlfuse.graph.registry import (
    composite,
    composite_with,
    contents,
    like_first,
    operator,
    view_operator,
)
from dnnlfuse.graph.strides import View
from dnnlfuse.graph.traits import REARRANGEMENT, Traits, always, channels_of_first_operand
from dnnlfuse.graph.values import Array, Shape, TensorType, Value
from dnnlfuse.sizes import alike

Span = Sequence[int | None]
"""A start and a stop, as in a Python slice."""


@operator(like_first, replace(REARRANGEMENT, keeps_shape=True, separable=always))
def identity(x: Array) -> Array:
    return x


def _reshape_type(x: TensorType, *, shape: Shape) -> TensorType:
    known = math.prod(size for size in shape if size != -1)
    sizes = [x.size // known if size == -1 and known else size for size in shape]
    if list(shape).count(-1) > 1 or any(size < 0 for size in sizes) or math.prod(sizes) != x.size:
        raise ValueError(f"{x.size} elements do not fill the shape {tuple(shape)}")
    return x.with_shape(sizes)


@operator(_reshape_type, replace(REARRANGEMENT, separable=always))
def reshape(x: Array, *, shape: Shape) -> Array:
    """One size may be -1."""
    return x.reshape(shape)


def reshaped(build: Builder, x: Value, shape: Sequence[int]) -> Value:
    return x if alike(tuple(shape), x.shape) else build("reshape", x, shape=tuple(shape))


@composite_with(REARRANGEMENT)
def reshape_to(build: Builder, x: Value, shape: Value, *, zero_keeps: bool) -> Value:
    """With `zero_keeps`, a size of 0 stands for the one that `x` has in that place."""
    [sizes] = contents(shape)
    if zero_keeps and 0 in sizes[x.rank :]:
        raise ValueError("its target shape refers to more axes than the data has")
    return reshaped(
        build, x, [x.shape[at] if zero_keeps and not size else size for at, size in enumerate(sizes)]
    )


@composite_with(replace(REARRANGEMENT, homogeneous_in=channels_of_first_operand))
def flatten(build: Builder, x: Value, *, axis: int = 1) -> Value:
    """A matrix whose columns run over the axes from `axis` on."""
    if not -x.rank <= axis <= x.rank:
        raise ValueError(f"axis {axis} is out of range for rank {x.rank}")
    return reshaped(build, x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@composite
def reshape_like(
    build: Builder, x: Value, model: Value, *, span: Span = (None, None), model_span: Span = (None, None)
) -> Value:
    """The sizes in `span` give way to the model's in `model_span`."""
    sizes = list(x.shape)
    sizes[slice(*span)] = model.shape[slice(*model_span)]
    return reshaped(build, x, sizes)


@composite_with(REARRANGEMENT)
def reshape_by_rules(
    build: Builder, x: Value, *, rules: Sequence[Sequence[int | str]], reverse: bool = False
) -> Value:
    """Each rule gives the next output sizes, using up the input's sizes from the left (or the right).

    ("size", n) uses one and gives n, which may be -1. ("copy",) and ("rest",) keep one or all. ("drop",)
    removes a size of 1. ("merge",) multiplies two. ("split", a, b) divides one; a or b may be -1.
    """
    step = -1 if reverse else 1
    unused, sizes = list(x.shape[::step]), []

    def take() -> int:
        if not unused:
            raise ValueError("its target shape refers to more axes than the data has")
        return unused.pop(0)

    for rule in rules:
        match rule:
            case ["size", int(size)]:
                del unused[:1]
                sizes.append(size)
            case ["copy"]:
                sizes.append(take())
            case ["rest"]:
                sizes += [take() for _ in list(unused)]
            case ["drop"]:
                if take() != 1:
                    raise ValueError("its target shape drops an axis whose size is not 1")
            case ["merge"]:
                sizes.append(take() * take())
            case ["split", int(outer), int(inner)]:
                sizes += _reshape_type(TensorType((take(),)), shape=(outer, inner)).shape
            case _:
                raise ValueError(f"{rule} is not a reshape rule")
    return build("reshape", x, shape=tuple(sizes[::step]))


@view_operator(
    View.transpose, replace(REARRANGEMENT, separable=lambda node: (node.attrs.get("axes") or [-1])[0] == 0)
)
def transpose(x: Array, *, axes: Shape | None = None) -> Array:
    """By default the axes are reversed."""
    return x.transpose(axes)


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    first = parts[0]
    axis = positive_axis(axis, first.rank)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    if any(
        (part.rank, part.shape[:axis], part.shape[axis + 1 :]) != (first.rank, before, after)
        for part in parts
    ):
        raise ValueError(f"the shapes may differ along axis {axis} only")
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    return TensorType(shape, np.result_type(*{part.dtype for part in parts}))


def _joins_within_samples(node: Node) -> bool:
    return node.attrs["axis"] % node.output.rank != 0 and not any(value.constant for value in node.operands)


@operator(_concat_type, Traits(separable=_joins_within_samples, onednn="concat", codes="kept"))
def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@composite_with(Traits(keeps_shape=True))
def checked(build: Builder, x: Value, *, role: str, shape: Sequence[int | None]) -> Value:
    """`x`, provided that it has the shape that the file declares for it. None matches any size."""
    if x.rank != len(shape) or any(
        want not in (None, size) for want, size in zip(shape, x.shape, strict=True)
    ):
        declared = ", ".join("?" if size is None else str(size) for size in shape)
        raise ValueError(f"its {role} has shape {x.shape}, expected ({declared})")
    return x
