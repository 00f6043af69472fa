"""What a kernel offers for a chain. Making a proposal changes nothing; the plan takes the first fast one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dnnlfuse.graph import Constant, Value
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.steps import Quantization
from dnnlfuse.onednn.primitive import Implementation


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


@dataclass(frozen=True)
class NativeProposal:
    """For one of our C kernels. Its buffers are the result, scratch memory, and then the sources."""

    function: str
    sizes: Sequence[int]
    sources: Sequence[Read | None]
    result: Layout
    scratch: int = 0
    """In bytes."""
    post_ops: tuple[str, ...] = ()
    detail: str = ""
    precision: str = "f32"
    may_overwrite: Value | None = None
    """A source of which the kernel reads each element before it writes that element of the result."""
