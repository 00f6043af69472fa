"""How axes are counted, and how one shape broadcasts against another."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from dnnlfuse.graph.values import Shape


def aligned(shape: Shape, rank: int) -> Shape:
    """A shape with the leading ones that broadcasting gives it."""
    return (1,) * (rank - len(shape)) + shape


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return operator.index(axis) % rank


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """As NumPy's, for sizes that may be symbols."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise ValueError(
                    f"shapes {' and '.join(str(tuple(each)) for each in shapes)} do not broadcast"
                )
    return tuple(result)


def lies_along(operand: Shape, result: Shape, axis: int) -> bool:
    """Whether `operand` broadcasts to `result` while varying along `axis` at most."""
    return len(operand) <= len(result) and all(
        size == 1 or (index == axis and size == result[axis])
        for index, size in enumerate(aligned(operand, len(result)))
    )
