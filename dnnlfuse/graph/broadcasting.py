"""How one shape broadcasts against another."""

from __future__ import annotations

from dnnlfuse.graph.values import Shape


def aligned(shape: Shape, rank: int) -> Shape:
    """A shape with the leading ones that broadcasting gives it."""
    return (1,) * (rank - len(shape)) + shape


def lies_along(operand: Shape, result: Shape, axis: int) -> bool:
    """Whether `operand` broadcasts to `result` while varying along `axis` at most."""
    return len(operand) <= len(result) and all(
        size == 1 or (index == axis and size == result[axis])
        for index, size in enumerate(aligned(operand, len(result)))
    )
