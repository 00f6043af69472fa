"""The movement of a convolution's or a pooling's window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dnnlfuse.onednn import abi


@dataclass(frozen=True)
class Sliding:
    """A dilation of 1 is dense, as everywhere but in oneDNN."""

    strides: Sequence[int]
    dilations: Sequence[int]
    pads_before: Sequence[int]
    pads_after: Sequence[int]

    @property
    def padded_rows(self) -> int:
        """How many rows of the result read padding, at the top or at the bottom."""
        if len(self.strides) < 2:
            return 0
        return math.ceil(max(self.pads_before[-2], self.pads_after[-2]) / self.strides[-2])

    def dims(self) -> list[Any]:
        gaps = [dilation - 1 for dilation in self.dilations]
        return [abi.Dims(*values) for values in (self.strides, gaps, self.pads_before, self.pads_after)]


POINTWISE = Sliding((1, 1), (1, 1), (0, 0), (0, 0))
