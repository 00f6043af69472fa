"""What a kernel offers for a chain. Making a proposal changes nothing; the plan takes the first fast one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dnnlfuse.graph import Constant, Value
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.onednn.primitive import Implementation
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Quantization, Tensor


class Read(NamedTuple):
    """A value in this layout. The primitive may see that memory under another shape."""

    value: Value
    layout: Layout

    @classmethod
    def plain(cls, value: Value) -> Read:
        return cls(value, Layout.plain(value.type))

    @classmethod
    def numbers(cls, data: ArrayLike, dtype: DTypeLike = np.float32) -> Read:
        return cls.plain(Value.holding(Constant.of(np.asarray(data, dtype))))


class Pack(NamedTuple):
    """Weights, in whichever layout the primitive chose."""

    value: Value
    plain: Layout
    """The value's C-ordered elements, in the primitive's axes."""


@dataclass(frozen=True)
class Proposal:
    implementation: Implementation | None
    sources: Mapping[int, Read | Pack]
    result: Layout
    post_ops: tuple[str, ...] = ()
    addend: Value | None = None
    """What the result's memory must hold beforehand, for a sum post-op."""
    precision: str = "f32"
    quantization: Quantization | None = None
    """Set where the result is a float value that is stored as codes."""
    further_results: Sequence[int] = ()
    """The arguments through which the node's other outputs are written, in C order."""


class Scratch(NamedTuple):
    """Memory that a C kernel uses during its step alone."""

    nbytes: int


@dataclass(frozen=True)
class NativeProposal:
    microkernel: Microkernel
    fields: Fields
    """Of its struct, but for `result` and `threads`. A pointer is a `Read`, `Scratch`, `Tensor` or None."""
    result: Layout
    post_ops: tuple[str, ...] = ()
    detail: str = ""
    precision: str = "f32"
    may_overwrite: Value | None = None
    """A source of which the kernel reads each element before it writes that element of the result."""
    quantization: Quantization | None = None
    further_results: Mapping[Value, Tensor] = field(default_factory=dict)
    """What else it writes. Each tensor is among the fields too."""
