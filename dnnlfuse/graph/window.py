"""The sliding window of a convolution or a pooling, resolved for one input size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np

from dnnlfuse.graph.values import Array, Shape
from dnnlfuse.sizes import larger, varies

Pads = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Window:
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Shape
    after: Shape
    overhang: Shape
    """How far the last window reaches beyond the padding, where sizes are rounded up."""
    output: Shape

    @classmethod
    def over(
        cls,
        size: Shape,
        kernel: Sequence[int] | None,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Pads | str = (),
        round_up: bool | Literal["within_data"] = False,
        short_data: Literal["overhung", "padded"] | None = None,
    ) -> Window:
        """Empty attributes mean the defaults, and no kernel means the whole input.

        The pads `same_upper` and `same_lower` give size / stride outputs, rounded up. They put the odd
        one after the data, and before it. Rounding up `within_data` starts no window after the data.
        With `short_data`, data that falls short of the window by less than a stride gives one output.
        """
        rank = len(size)
        kernel = size if kernel is None else tuple(kernel)
        strides, dilations = tuple(strides) or (1,) * rank, tuple(dilations) or (1,) * rank
        if isinstance(pads, str):
            pads = [_same(pads, *axis) for axis in zip(size, kernel, strides, dilations, strict=False)]
        pads = pads or ((0, 0),) * rank
        if not rank or {len(kernel), len(strides), len(dilations), len(pads)} != {rank}:
            raise ValueError(f"a window of {kernel} expects data of rank {len(kernel) + 2}")
        before, after = tuple(pad[0] for pad in pads), tuple(pad[1] for pad in pads)
        if any(size < 1 for size in (*kernel, *strides, *dilations)) or any(p < 0 for p in before + after):
            raise ValueError("kernel, stride and dilation must be positive, and padding not negative")
        output, overhang, ends = [], [], list(after)
        for axis, stride in enumerate(strides):
            extent = (kernel[axis] - 1) * dilations[axis] + 1
            slack = size[axis] + before[axis] + after[axis] - extent
            extra = -slack % stride if round_up else 0
            if round_up == "within_data" and slack + extra >= before[axis] + size[axis]:
                extra = 0
            if short_data and not round_up and slack < 0 < slack + stride:
                ends[axis] -= slack if short_data == "padded" else 0
                overhang.append(-slack if short_data == "overhung" else 0)
                output.append(1)
                continue
            if slack + (extra if round_up == "within_data" else 0) < 0:
                raise ValueError(f"its window spans {extent}, more than the padded input's {slack + extent}")
            overhang.append(extra)
            output.append((slack + extra) // stride + 1)
        return cls(kernel, strides, dilations, before, tuple(ends), tuple(overhang), tuple(output))

    @property
    def pads(self) -> Pads:
        return tuple(zip(self.before, self.after, strict=True))

    @property
    def keeps_pixels(self) -> bool:
        """Whether each pixel of the result is made of the input's pixel in the same place."""
        return self.is_pointwise and max(self.strides) == 1

    @property
    def is_pointwise(self) -> bool:
        return all(size == 1 for size in self.kernel) and not self.is_padded

    @property
    def reach(self) -> Shape:
        """The padding after the data, with the overhang."""
        return tuple(pad + extra for pad, extra in zip(self.after, self.overhang, strict=True))

    @property
    def span(self) -> Shape:
        """From the start of the first window to the end of the last."""
        axes = zip(self.output, self.strides, self.kernel, self.dilations, strict=True)
        return tuple((count - 1) * step + (size - 1) * gap + 1 for count, step, size, gap in axes)

    @property
    def inner_span(self) -> Shape:
        """The span without the padding."""
        axes = zip(self.span, self.before, self.after, strict=True)
        return tuple(span - before - after for span, before, after in axes)

    @property
    def is_padded(self) -> bool:
        """In some call, at least."""
        return any(varies(pad) or pad for pad in self.before + self.after)

    @property
    def can_miss_data(self) -> bool:
        """Whether the padding is so wide that a window could lie wholly inside it."""
        return any(
            max(pads) >= size for size, *pads in zip(self.kernel, self.before, self.reach, strict=True)
        )

    def padded(self, x: Array, fill: float = 0) -> Array:
        widths = [(0, 0), (0, 0), *zip(self.before, self.reach, strict=True)]
        return np.pad(x, widths, constant_values=fill) if self.is_padded or any(self.overhang) else x

    def taps(self, padded: Array) -> Iterator[tuple[Shape, Array]]:
        """Each position in the kernel, with what it sees at every output position."""
        for tap in product(*map(range, self.kernel)):
            axes = zip(tap, self.dilations, self.strides, self.output, strict=True)
            seen = (slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, step, count in axes)
            index = (slice(None), slice(None), *seen)
            yield tap, padded[index]


def _same(mode: str, size: int, kernel: int, stride: int, dilation: int) -> tuple[int, int]:
    total = larger((kernel - 1) * dilation - (size - 1) % stride, 0)
    less, more = total // 2, total - total // 2
    return {"same_upper": (less, more), "same_lower": (more, less)}[mode]
