"""What oneDNN is asked to compute, as plain data. It can be written down without the library."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dnnlfuse.onednn import abi

Shape = tuple[int, ...]


class TensorSpec(NamedTuple):
    shape: Shape = ()
    data_type: str = "f32"
    strides: Shape | None = None
    """In elements. Without them, `tag` names the layout, or leaves it open."""
    tag: int = abi.TAG_ANY

    def lies_like(self, other: TensorSpec) -> bool:
        return (self.strides, self.tag) == (other.strides, other.tag)

    @property
    def has_standard_order(self) -> bool:
        """Whether its axes lie in C order, with the channels last, or as a tag has them."""
        if (strides := self.strides) is None:
            return True
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        order = sorted(axes, key=lambda axis: -strides[axis])
        return order in (axes, sorted(axes, key=lambda axis: axis == 1))


@dataclass(frozen=True)
class Sliding:
    """How a window moves. A dilation of 1 is dense, as everywhere but in oneDNN."""

    kernel: Sequence[int] = ()
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads_before: Sequence[int] = ()
    pads_after: Sequence[int] = ()

    @classmethod
    def uniform(cls, kernel: Sequence[int], stride: int = 1, pad: int = 0) -> Sliding:
        rank = len(kernel)
        return cls(kernel, (stride,) * rank, (1,) * rank, (pad,) * rank, (pad,) * rank)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def widest_pad(self) -> int:
        return max((*self.pads_before, *self.pads_after), default=0)

    @property
    def pads_as_wide_as_kernel(self) -> bool:
        axes = zip(self.kernel, self.pads_before, self.pads_after, strict=True)
        return any(max(pads) >= size for size, *pads in axes)

    @property
    def padded_rows(self) -> int:
        """How many rows of the result read padding, at the top or at the bottom."""
        if len(self.strides) < 2:
            return 0
        return math.ceil(max(self.pads_before[-2], self.pads_after[-2]) / self.strides[-2])


class Problem(NamedTuple):
    operation: str
    """As oneDNN's C functions name it."""
    source: TensorSpec = TensorSpec()
    result: TensorSpec = TensorSpec()
    weights: TensorSpec = TensorSpec()
    """Or the second source. A convolution's have the axes that `in_groups` gives."""
    sliding: Sliding = Sliding()
    algorithm: str = ""
    post_ops: tuple[str, ...] = ()
    """Each is `eltwise`, `sum`, `binary` or `prelu`."""
    has_zero_point: bool = False
    sources: int = 1

    @property
    def precision(self) -> str:
        return "int8" if self.source.data_type in ("u8", "s8") else self.source.data_type

    @property
    def has_post_op_operand(self) -> bool:
        return "binary" in self.post_ops or "prelu" in self.post_ops

    @property
    def pixels(self) -> int:
        return math.prod(self.result.shape[2:])

    @property
    def window_skips_image(self) -> bool:
        """Whether the image fits between two taps of some dilated window."""
        sliding = self.sliding
        sizes = self.source.shape[2:], self.result.shape[2:]
        axes = zip(
            *sizes, sliding.kernel, sliding.strides, sliding.dilations, sliding.pads_before, strict=True
        )
        return any(
            start < 0 < start + (taps - 1) * dilation and start % dilation >= size
            for size, windows, taps, stride, dilation, pad in axes
            if dilation > size
            for start in range(-pad, windows * stride - pad, stride)
        )

    @property
    def is_grouped(self) -> bool:
        return len(self.weights.shape) > len(self.result.shape)

    @property
    def is_depthwise(self) -> bool:
        return self.is_grouped and self.weights.shape[1:3] == (1, 1)

    @property
    def group_channels(self) -> int:
        """How many input channels each filter reads."""
        return self.weights.shape[1 + self.is_grouped]


def in_groups(weight: Shape, groups: int) -> Shape:
    """From (filters, channels, *kernel) to oneDNN's axes, which start with any groups."""
    return (groups, weight[0] // groups, *weight[1:]) if groups > 1 else weight
