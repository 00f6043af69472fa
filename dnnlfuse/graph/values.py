"""Values, their types, and the constants that some of them hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnnlfuse.capacity import require_memory
from dnnlfuse.graph import blocks
from dnnlfuse.mapping import release
from dnnlfuse.sizes import Size, alike, settled

Array = NDArray[Any]
Shape = tuple[int, ...]

FLOAT32 = np.dtype(np.float32)
MAX_RANK = 32

# A constant of up to this many elements is computed at once and is known by its content.
_SMALL = 16384
# A longer recipe is computed at once, which bounds recursion and repeated work.
_LONGEST_RECIPE = 6


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: np.dtype[Any] = FLOAT32

    def __eq__(self, other: object) -> bool:
        """Equal types allow shortcuts, and no more. So sizes that differ now are not held to differ."""
        return isinstance(other, TensorType) and self.dtype == other.dtype and alike(self.shape, other.shape)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    @classmethod
    def of(cls, array: Array) -> TensorType:
        return cls(array.shape, array.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Sequence[int]) -> TensorType:
        return TensorType(
            tuple(settled(size) if type(size) is Size else int(size) for size in shape), self.dtype
        )

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Storage:
    """A float weight as it is kept: integer codes, times a scale for each index of its first axis.

    This says nothing of the precision in which a layer multiplies by it.
    """

    codes: Constant
    scales: Array

    def dequantized(self) -> Array:
        scales = self.scales.reshape(-1, *[1] * (self.codes.type.rank - 1))
        return np.asarray(self.codes.array() * scales, FLOAT32)


@dataclass(frozen=True)
class Blocks:
    """A float weight that is kept as `graph.blocks` describes. A layer multiplies by it in float."""

    codes: Constant
    scales: Constant
    zero_points: Constant
    bits: int
    row_shape: Shape

    @property
    def parts(self) -> tuple[Constant, Constant, Constant]:
        return self.codes, self.scales, self.zero_points

    @property
    def length(self) -> int:
        """Of one block, in codes."""
        return self.codes.type.shape[-1] * 8 // self.bits

    def dequantized(self) -> Array:
        codes, scales, zero_points = (part.array() for part in self.parts)
        return blocks.dequantized(codes, scales, zero_points, self.bits, self.row_shape)


class Constant:
    """An array that never changes.

    A large derived constant, such as a weight with its BatchNorm folded in, is only a recipe. Equal
    recipes have equal keys, so every plan finds the one packed copy and no unpacked copy is kept.
    """

    def __init__(self, type: TensorType, compute: Callable[[], Array], recipe: Hashable, depth: int) -> None:
        self.type = type
        self.storage: Storage | None = None
        self.blocks: Blocks | None = None
        self._compute, self._recipe, self.depth = compute, recipe, depth

    @classmethod
    def of(cls, data: ArrayLike) -> Constant:
        """Holds `data` itself, which nobody may change afterwards."""
        array = np.asarray(data).view()
        array.flags.writeable = False
        return cls(TensorType.of(array), lambda: array, object(), depth=0)

    @classmethod
    def derived(
        cls, type: TensorType, how: Hashable, compute: Callable[..., Array], *operands: Constant
    ) -> Constant:
        """`compute` of the operands' arrays. `how` must tell it from every other computation on them."""

        def evaluate() -> Array:
            arrays = [operand.array() for operand in operands]
            with np.errstate(all="ignore"):
                result = np.asarray(compute(*arrays), type.dtype)
            for array in arrays:  # Or all weights would be resident twice by the end of planning.
                release(array)
            return result

        held = sum(operand.type.nbytes for operand in operands)
        require_memory(type.nbytes + held, f"its constant result, {type},")
        if type.size <= _SMALL:
            return cls.of(evaluate())
        recipe = (how, type, *(operand.key for operand in operands))
        depth = 1 + max((operand.depth for operand in operands), default=0)
        return cls(type, evaluate, recipe, depth) if depth <= _LONGEST_RECIPE else cls.of(evaluate())

    @classmethod
    def stored_as(cls, codes: Constant, scales: ArrayLike) -> Constant:
        """`scales` holds one number, or one for each index of the first axis."""
        storage = Storage(codes, np.broadcast_to(np.asarray(scales, FLOAT32).ravel(), codes.type.shape[:1]))
        recipe = "stored", codes.key, storage.scales.tobytes()
        constant = cls(TensorType(codes.type.shape), storage.dequantized, recipe, codes.depth + 1)
        constant.storage = storage
        return constant

    @classmethod
    def in_blocks(cls, kept: Blocks) -> Constant:
        type = TensorType((*kept.scales.type.shape[:-1], *kept.row_shape))
        recipe = "blocks", kept.bits, kept.row_shape, *(part.key for part in kept.parts)
        constant = cls(type, kept.dequantized, recipe, 1 + max(part.depth for part in kept.parts))
        constant.blocks = kept
        return constant

    @property
    def nbytes(self) -> int:
        """As it is stored."""
        if self.blocks:
            return sum(part.nbytes for part in self.blocks.parts)
        return self.storage.codes.nbytes + self.storage.scales.nbytes if self.storage else self.type.nbytes

    def array(self) -> Array:
        return self._compute()

    @cached_property
    def key(self) -> Hashable:
        """Constants with equal keys hold equal arrays."""
        return (self.type, self.array().tobytes()) if self.type.size <= _SMALL else self._recipe


@final
@dataclass(frozen=True, eq=False)
class Value:
    """The result of one node, an input or a constant. Its type is known once the inputs' types are."""

    known_type: TensorType | None = None
    constant: Constant | None = None
    sizes: tuple[int, ...] = ()
    """Its elements, if it is a shape or the like and some of them are symbols."""

    @classmethod
    def holding(cls, constant: Constant) -> Value:
        return cls(constant.type, constant)

    @property
    def type(self) -> TensorType:
        assert self.known_type is not None, "the graph has not been given input types"
        return self.known_type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype

    @property
    def storage(self) -> Storage | None:
        return self.constant.storage if self.constant else None

    @property
    def blocks(self) -> Blocks | None:
        return self.constant.blocks if self.constant else None

    def array(self) -> Array:
        assert self.constant is not None, "only a constant has an array"
        return self.constant.array()

    def scalar(self) -> float | None:
        """The number, if this is a constant with one element."""
        return float(self.array().item()) if self.constant and self.type.size == 1 else None
