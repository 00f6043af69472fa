"""Where each element of a tensor lies in memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from dnnlfuse.graph import Array, Shape, TensorType
from dnnlfuse.graph.broadcasting import aligned
from dnnlfuse.onednn import abi
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.onednn.problem import TensorSpec
from dnnlfuse.sizes import Size, alike, example, larger, resolved

# Only a way to store float32 values. NumPy can move these, and nothing more.
BFLOAT16: np.dtype[Any] = np.dtype([("bf16", "u2")])

ONEDNN_TYPES: dict[np.dtype[Any], str] = {
    np.dtype("f4"): "f32",
    BFLOAT16: "bf16",
    np.dtype("i4"): "s32",
    np.dtype("i1"): "s8",
    np.dtype("u1"): "u8",
}


@dataclass(frozen=True)
class Layout:
    shape: Shape
    dtype: np.dtype[Any]
    strides: Shape
    """In elements."""
    block: int = 0
    """If not 0, the layout is (batch, channels / block, *spatial, block), and the strides mean nothing.

    Only whole blocks are allowed, so there is never padding that must be kept at zero.
    """

    @classmethod
    def plain(cls, type: TensorType, order: Sequence[int] | None = None) -> Layout:
        """Without gaps. `order` lists the axes from the outermost, and is C's by default."""
        strides, stride = [0] * type.rank, 1
        for axis in reversed(range(type.rank) if order is None else order):
            strides[axis] = stride
            stride *= larger(type.shape[axis], 1)
        return cls(type.shape, type.dtype, tuple(strides))

    @classmethod
    def channels_last(cls, type: TensorType) -> Layout:
        return cls.plain(type, [0, *range(2, type.rank), 1] if type.rank > 2 else None)

    @classmethod
    def blocked(cls, type: TensorType, block: int) -> Layout:
        """Channels last instead, where the shape does not divide into blocks."""
        if (type.rank, block) in abi.CHANNEL_BLOCK_TAGS and type.shape[1] % block == 0:
            return replace(cls.plain(type), block=block)
        return cls.channels_last(type)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    @property
    def order(self) -> Shape:
        shape, strides = example((self.shape, self.strides))
        return tuple(sorted(range(len(shape)), key=lambda axis: (-abs(strides[axis]), shape[axis] == 1)))

    @property
    def is_dense(self) -> bool:
        return self.matches(self.like(self.type))

    @property
    def suits_onednn(self) -> bool:
        """Each stride must span all of the next smaller axis, which a slice with a step may not leave it."""
        axes = sorted(
            (stride, size) for size, stride in zip(self.shape, self.strides, strict=True) if size != 1
        )
        nested = all(outer >= inner * size for (inner, size), (outer, _) in pairwise([(1, 1), *axes]))
        return nested and self.dtype in ONEDNN_TYPES and len(self.shape) <= abi.MAX_RANK and all(self.shape)

    @property
    def pitch(self) -> int:
        """With the channels last: from one pixel to the next."""
        axes = (axis for axis in (*range(len(self.shape) - 1, 1, -1), 0) if self.shape[axis] > 1)
        return next((self.strides[axis] for axis in axes), self.shape[1])

    def with_pitch(self, pitch: int) -> Layout:
        """With the channels last, as part of a tensor that has `pitch` channels."""
        whole = Layout.channels_last(self.type.with_shape((self.shape[0], pitch, *self.shape[2:])))
        return replace(whole, shape=self.shape)

    def like(self, type: TensorType) -> Layout:
        """A dense layout in this one's style, for a tensor of the same rank."""
        return Layout.blocked(type, self.block) if self.block else Layout.plain(type, self.order)

    def transposed(self, axes: Sequence[int]) -> Layout:
        return Layout(
            tuple(self.shape[axis] for axis in axes), self.dtype, tuple(self.strides[axis] for axis in axes)
        )

    def holding(self, dtype: np.dtype[Any]) -> Layout:
        return replace(self, dtype=dtype)

    def matches(self, other: Layout) -> bool:
        """Whether both put every element in the same place."""
        return self.dtype == other.dtype and alike(
            (self.shape, self._placement), (other.shape, other._placement)
        )

    def with_rank(self, rank: int) -> Layout:
        """With leading axes of size 1 added, or dropped."""
        extent = max(map(operator.mul, self.shape, self.strides), default=1, key=example)
        kept = slice(max(len(self.shape) - rank, 0), None)
        strides = (extent,) * (rank - len(self.shape)) + self.strides[kept]
        return replace(self, shape=aligned(self.shape[kept], rank), strides=strides)

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same memory under another shape, or None if that takes a copy."""
        block, steps = self._placement
        if block or 0 in shape:
            return None
        runs: list[list[int]] = []  # Axes that lie end to end, merged: [size, stride], from the innermost.
        for size, stride in zip(
            reversed([size for size in self.shape if size != 1]), reversed(steps), strict=True
        ):
            if runs and alike(stride, runs[-1][0] * runs[-1][1]):
                runs[-1][0] *= size
            else:
                runs.append([size, stride])
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if alike(left, 1) and size != 1:
                left, stride = runs.pop(0)
            if not alike(left % size, 0):
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Layout(shape, self.dtype, tuple(reversed(strides)))

    def at(self, values: Mapping[Size, int]) -> Layout:
        return Layout(resolved(self.shape, values), self.dtype, resolved(self.strides, values), self.block)

    def view(self, memory: Array, offset: int) -> Array:
        """The NumPy array at `offset` bytes into `memory`."""
        assert not self.block, "NumPy cannot address blocks"
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        # A slice's step may be any number if it leaves one element, and so may that axis's stride.
        axes = zip(self.shape, self.strides, strict=True)
        strides = tuple((stride if size > 1 else 1) * self.dtype.itemsize for size, stride in axes)
        return np.ndarray(self.shape, self.dtype, memory.data, offset, strides)

    @property
    def spec(self) -> TensorSpec:
        data_type = ONEDNN_TYPES[self.dtype]
        if self.block:
            return TensorSpec(self.shape, data_type, tag=abi.CHANNEL_BLOCK_TAGS[len(self.shape), self.block])
        return TensorSpec(
            self.shape or (1,), data_type, tuple(max(stride, 1) for stride in self.strides) or (1,)
        )

    @cached_property
    def descriptor(self) -> Descriptor:
        return Descriptor.of(self.spec)

    @property
    def name(self) -> str:
        """In oneDNN's notation: `abcd` is NCHW, `acdb` NHWC and `aBcd8b` blocked."""
        if self.block:
            return f"aBcd{self.block}b"
        return "".join(chr(ord("a") + axis) for axis in self.order) if self.is_dense else "strided"

    @cached_property
    def _placement(self) -> tuple[int, Shape]:
        """The block and the strides that matter. Blocks of a single pixel lie just as plain channels do."""
        block = self.block if self.block and math.prod(self.shape[2:]) > 1 else 0
        return block, tuple(
            stride for size, stride in zip(self.shape, self.strides, strict=True) if size != 1
        )
