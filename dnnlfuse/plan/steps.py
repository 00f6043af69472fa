"""What a plan is made of: buffers, tensors inside them, and the steps that read and write those."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, final

import numpy as np

from dnnlfuse.graph import Array, Graph, Node, Origin, Shape, Value
from dnnlfuse.native.library import Microkernel
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.onednn.primitive import Primitive
from dnnlfuse.plan.layout import BFLOAT16, Layout
from dnnlfuse.sizes import Size, alike, sizes_in


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int
    """In bytes."""
    constant: Array | None = None
    """The bytes, if they never change."""
    is_feed: bool = False

    @property
    def is_writable(self) -> bool:
        return self.constant is None and not self.is_feed


class FixedQuantization(NamedTuple):
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Quantization:
    """What the codes of a tensor stand for. It may be measured during the call."""

    scale: Value
    zero_point: Value

    @classmethod
    def of(cls, node: Node) -> Quantization:
        return cls(*node.operands[1:])

    @property
    def fixed(self) -> FixedQuantization | None:
        """The numbers, if they are constants and the codes rise with the values."""
        scale, zero_point = self.scale.scalar(), self.zero_point.scalar()
        if scale is None or zero_point is None or not 0 < scale < math.inf:
            return None
        return FixedQuantization(scale, int(zero_point))

    @property
    def has_zero_point(self) -> bool:
        return self.zero_point.scalar() != 0

    def arguments(self, role: Arg) -> dict[int, Value]:
        """As a primitive takes it for its source or its result."""
        zero_point = {Arg.ZERO_POINTS + role: self.zero_point} if self.has_zero_point else {}
        return {Arg.SCALES + role: self.scale, **zero_point}


@final
@dataclass(frozen=True)
class Tensor:
    buffer: Buffer
    layout: Layout
    offset: int = 0
    """In bytes."""
    quantization: Quantization | None = None
    """Set where a float value is stored as codes."""

    @classmethod
    def fresh(cls, layout: Layout, quantization: Quantization | None = None) -> Tensor:
        return cls(Buffer(layout.type.nbytes), layout, 0, quantization)

    @property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(sizes_in((self.layout.shape, self.layout.strides, self.offset)))

    def is_at(self, place: Tensor) -> bool:
        is_there = self.buffer is place.buffer and alike(self.offset, place.offset)
        return is_there and self.layout.matches(place.layout) and not self.quantization

    def operand(self, descriptor: Descriptor | None = None) -> Operand:
        return Operand(self.buffer, self.offset, descriptor or self.layout.descriptor)


class Operand(NamedTuple):
    """Memory as a primitive takes it."""

    buffer: Buffer
    offset: int
    descriptor: Descriptor


@dataclass(frozen=True)
class PrimitiveCall:
    primitive: Primitive
    operands: Mapping[int, Operand]

    def buffers(self) -> Iterable[Buffer]:
        return (operand.buffer for operand in self.operands.values())


@dataclass(frozen=True)
class NativeCall:
    microkernel: Microkernel
    arguments: bytes
    """Its struct, but for the addresses of the tensors."""
    tensors: Mapping[int, Tensor]
    """By the offset of each one's pointer in the struct."""
    sizes: Mapping[int, Size]
    """The fields that each call fills in, by their offsets."""

    def buffers(self) -> Iterable[Buffer]:
        return (tensor.buffer for tensor in self.tensors.values())


@dataclass(frozen=True)
class NumpyCall:
    function: Callable[..., None]
    """Takes `attrs`, then an array for each tensor, and writes its results into the last of them."""
    tensors: tuple[Tensor | None, ...]
    attrs: Mapping[str, Any]

    def buffers(self) -> Iterable[Buffer]:
        return (tensor.buffer for tensor in self.tensors if tensor)


@dataclass(frozen=True, eq=False)
class LateCall:
    """A chain that only oneDNN can run. It is lowered for each set of its own sizes, when a call has them."""

    graph: Graph
    tensors: tuple[Tensor, ...]
    """The graph's inputs, then its outputs."""

    def buffers(self) -> Iterable[Buffer]:
        return (tensor.buffer for tensor in self.tensors)


@dataclass(frozen=True)
class Step:
    op: str
    engine: str
    impl: str
    precision: str
    origins: tuple[Origin, ...] = ()
    post_ops: tuple[str, ...] = ()
    detail: str = ""
    call: PrimitiveCall | NativeCall | NumpyCall | LateCall | None = None
    """None for a view, which costs nothing."""
    shape: Shape = ()
    """Of the result."""
    products: int = 0
    """How many multiplications its layers stand for, whatever their method."""

    def noted(self, note: str) -> Step:
        return replace(self, detail=", ".join(filter(None, [self.detail, note])))


def precision_of(dtype: np.dtype[Any]) -> str:
    if dtype == BFLOAT16:
        return "bf16"
    if dtype.kind == "f":
        return f"f{8 * dtype.itemsize}"
    return "int8" if dtype.name in ("int8", "uint8") else dtype.name
