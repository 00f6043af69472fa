"""Where the elements of a view lie among those of the tensor that it is taken of."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from dnnlfuse.graph.broadcasting import aligned, positive_axis
from dnnlfuse.graph.values import Shape
from dnnlfuse.sizes import divided_up


def sliced_range(size: int, start: int | None, stop: int | None, step: int | None) -> tuple[int, int, int]:
    """The first index, the count and the step of a Python slice."""
    if not (step := 1 if step is None else operator.index(step)):
        raise ValueError("slice step cannot be zero")
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        return max(bound + size, lowest) if bound < 0 else min(bound, highest)

    first, last = map(clamped, (start, stop), (lowest, highest)[:: 1 if step > 0 else -1])
    return first, max(divided_up(last - first if step > 0 else first - last, abs(step)), 0), step


class View(NamedTuple):
    """In elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    def transpose(self, *, axes: Shape | None = None) -> View:
        rank = len(self.shape)
        order = range(rank)[::-1] if axes is None else [positive_axis(axis, rank) for axis in axes]
        if sorted(order) != list(range(rank)):
            raise ValueError(f"the axes {axes} are no order of {rank} axes")
        return View(tuple(self.shape[a] for a in order), tuple(self.strides[a] for a in order), self.offset)

    def slice(self, *, axes: Shape, bounds: Sequence[Sequence[int | None]]) -> View:
        shape, strides, offset = list(self.shape), list(self.strides), self.offset
        chosen = {positive_axis(axis, len(shape)): bound for axis, bound in zip(axes, bounds, strict=True)}
        for axis, bound in chosen.items():
            part = slice(*bound)
            first, shape[axis], step = sliced_range(shape[axis], part.start, part.stop, part.step)
            offset += first * strides[axis] if shape[axis] else 0
            strides[axis] *= step if shape[axis] > 1 else 1
        return View(tuple(shape), tuple(strides), offset)

    def split(self, *, axis: int, sizes: Shape) -> list[View]:
        at = positive_axis(axis, len(self.shape))
        if any(size < 0 for size in sizes) or sum(sizes) != self.shape[at]:
            raise ValueError(f"parts of sizes {tuple(sizes)} do not make up axis {axis}")
        return [
            View(
                (*self.shape[:at], size, *self.shape[at + 1 :]),
                self.strides,
                self.offset + (start * self.strides[at] if size else 0),
            )
            for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
        ]

    def broadcast_to(self, *, shape: Shape) -> View:
        own, strides = aligned(self.shape, len(shape)), (0,) * (len(shape) - len(self.shape)) + self.strides
        if len(own) > len(shape) or any(a != 1 and a != b for a, b in zip(own, shape, strict=True)):
            raise ValueError(f"shape {self.shape} does not broadcast to {tuple(shape)}")
        kept = tuple(0 if size == 1 else stride for size, stride in zip(own, strides, strict=True))
        return View(tuple(shape), kept, self.offset)

    def diagonal(self, *, offset: int, axes: Shape) -> View:
        rank = len(self.shape)
        down, across = (positive_axis(axis, rank) for axis in axes)
        if down == across:
            raise ValueError("its two axes are the same")
        corner = self.slice(axes=(across if offset >= 0 else down,), bounds=((abs(offset), None),))
        others = [axis for axis in range(rank) if axis not in (down, across)]
        return View(
            (*(self.shape[axis] for axis in others), min(corner.shape[down], corner.shape[across])),
            (*(self.strides[axis] for axis in others), self.strides[down] + self.strides[across]),
            corner.offset,
        )
