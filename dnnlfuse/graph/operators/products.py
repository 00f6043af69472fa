"""Products of tensors. Each is spelled out in `matmul`, transposes and reshapes."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.shapes import reshaped
from dnnlfuse.graph.registry import composite
from dnnlfuse.graph.values import Shape, Value

_Label = str | int
_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Labelled(NamedTuple):
    """A tensor with a label for each axis."""

    value: Value
    labels: Sequence[_Label]

    def sizes(self, labels: Sequence[_Label]) -> Shape:
        return tuple(self.value.shape[self.labels.index(label)] for label in labels)

    def ordered(self, build: Builder, labels: Sequence[_Label]) -> Value:
        axes = tuple(self.labels.index(label) for label in labels)
        return self.value if list(axes) == sorted(axes) else build("transpose", self.value, axes=axes)


def _contract(build: Builder, left: _Labelled, right: _Labelled, kept: Collection[_Label] = ()) -> _Labelled:
    """Sum the product over the labels that both have, except those `kept`."""
    shared = [label for label in left.labels if label in right.labels]
    if left.sizes(shared) != right.sizes(shared):
        raise ValueError(f"axes of sizes {left.sizes(shared)} and {right.sizes(shared)} cannot be paired")
    batch = [label for label in shared if label in kept]
    inner = [label for label in shared if label not in kept]
    rows, columns = ([label for label in side.labels if label not in shared] for side in (left, right))

    def matrices(side: _Labelled, down: list[_Label], across: list[_Label]) -> Value:
        shape = (*side.sizes(batch), math.prod(side.sizes(down)), math.prod(side.sizes(across)))
        return reshaped(build, side.ordered(build, batch + down + across), shape)

    product = build("matmul", matrices(left, rows, inner), matrices(right, inner, columns))
    shape = left.sizes(batch + rows) + right.sizes(columns)
    return _Labelled(reshaped(build, product, shape), batch + rows + columns)


@composite
def tensordot(build: Builder, left: Value, right: Value, *, left_axes: Shape, right_axes: Shape) -> Value:
    """Sum over pairs of axes. The result has the other axes of `left`, then those of `right`."""
    pairs = {
        positive_axis(theirs, right.rank): positive_axis(ours, left.rank)
        for ours, theirs in zip(left_axes, right_axes, strict=False)
    }
    if not len(left_axes) == len(right_axes) == len(set(pairs.values())):
        raise ValueError(f"the axes {left_axes} and {right_axes} do not form distinct pairs")
    labels = [pairs.get(axis, left.rank + axis) for axis in range(right.rank)]
    return _contract(build, _Labelled(left, range(left.rank)), _Labelled(right, labels)).value


@composite
def dot(build: Builder, left: Value, right: Value) -> Value:
    """As in NumPy."""
    if not left.rank or not right.rank:
        return build("mul", left, right)
    return tensordot(build, left, right, left_axes=(-1,), right_axes=(max(right.rank - 2, 0),))


@composite
def matmul_with_vectors(build: Builder, left: Value, right: Value) -> Value:
    """As NumPy's `matmul`: a vector is a row on the left and a column on the right, and leaves no axis."""
    if min(left.rank, right.rank) == 1:
        return dot(build, left, right)
    return build("matmul", left, right)


@composite
def swap_with_rows(build: Builder, x: Value, *, axis: int) -> Value:
    """Exchange `axis` with the last axis but one. With -1, that transposes each matrix."""
    axes, axis, rows = list(range(x.rank)), positive_axis(axis, x.rank), positive_axis(-2, x.rank)
    axes[axis], axes[rows] = rows, axis
    return _Labelled(x, range(x.rank)).ordered(build, axes)


@composite
def transpose_matrices(build: Builder, x: Value) -> Value:
    """A vector stays as it is."""
    return swap_with_rows(build, x, axis=-1) if x.rank > 1 else x


@composite
def einsum(build: Builder, *operands: Value, equation: str) -> Value:
    """As in NumPy. The operands are multiplied from left to right."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    if len(terms := given.split(",")) != len(operands):
        raise ValueError(f"the equation {equation!r} is for {len(terms)} operands")
    tensors = [_Labelled(x, _labels(term, x.rank)) for term, x in zip(terms, operands, strict=True)]
    sizes = {label: 1 for tensor in tensors for label in tensor.labels}
    if not arrow:
        wanted = "..." + "".join(
            sorted(label for label in given if label.isalpha() and given.count(label) == 1)
        )
    output = _labels(wanted, sum(map(str.isalpha, wanted)) + sum(isinstance(label, int) for label in sizes))
    if len(sizes.keys() & output) != len(output):
        raise ValueError(f"the result of {equation!r} has a repeated or unknown subscript")

    tensors = [_without_unit_axes(build, _diagonal(build, tensor)) for tensor in tensors]
    for tensor in tensors:
        sizes.update(zip(tensor.labels, tensor.value.shape, strict=True))
    result, *pending = tensors
    while pending:
        right = pending.pop(0)
        kept = {*output, *(label for tensor in pending for label in tensor.labels)}
        left = _summed_to(build, result, {*kept, *right.labels})
        result = _contract(build, left, _summed_to(build, right, {*kept, *left.labels}), kept)
    result = _summed_to(build, result, output)
    ordered = result.ordered(build, [label for label in output if label in result.labels])
    return reshaped(build, ordered, tuple(sizes[label] for label in output))


def _labels(subscripts: str, rank: int) -> list[_Label]:
    """The axes of an ellipsis are numbered from its right, as they broadcast."""
    if match := _SUBSCRIPTS.fullmatch(subscripts):
        before, ellipsis, after = match.groups()
        unnamed = rank - len(before) - len(after)
        if unnamed == 0 or (ellipsis and unnamed > 0):
            return [*before, *range(-unnamed, 0), *after]
    raise ValueError(f"the subscripts {subscripts!r} do not describe a tensor of rank {rank}")


def _diagonal(build: Builder, x: _Labelled) -> _Labelled:
    """Axes with one label become one axis, which holds the elements whose indices along them are equal."""
    for label in dict.fromkeys(x.labels):
        same = [axis for axis, other in enumerate(x.labels) if other == label]
        if len(same) == 1:
            continue
        size = x.value.shape[same[0]]
        if any(x.value.shape[axis] != size for axis in same):
            raise ValueError(f"the axes with the subscript {label!r} differ in size")
        others = [axis for axis in range(x.value.rank) if axis not in same]
        moved = build("transpose", x.value, axes=(*others, *same))
        merged = build("reshape", moved, shape=(*moved.shape[: len(others)], size ** len(same)))
        step = sum(size**power for power in range(len(same)))
        picked = build("slice", merged, axes=(-1,), bounds=((None, None, step),))
        x = _Labelled(picked, [*(x.labels[axis] for axis in others), label])
    return x


def _without_unit_axes(build: Builder, x: _Labelled) -> _Labelled:
    """An axis of size 1 broadcasts, just as an absent one does."""
    labels = [label for label, size in zip(x.labels, x.value.shape, strict=True) if size != 1]
    return _Labelled(reshaped(build, x.value, x.sizes(labels)), labels)


def _summed_to(build: Builder, x: _Labelled, kept: Collection[_Label]) -> _Labelled:
    axes = tuple(axis for axis, label in enumerate(x.labels) if label not in kept)
    total = build("reduce", x.value, function="sum", axes=axes) if axes else x.value
    return _Labelled(total, [label for label in x.labels if label in kept])
