"""What a tensor's codes mean.

The graph holds one scale for a tensor. Where its channels have ranges of their own, each is first multiplied
and shifted into that scale's range. The kernel that writes the tensor does so at no cost, and the weights and
the bias of each layer that reads it undo both.
"""

from __future__ import annotations

from dataclasses import dataclass

from dnnlfuse.graph import Array, Builder, Value
from dnnlfuse.graph.operators.quantized import INT32
from dnnlfuse.graph.values import FLOAT32


@dataclass(frozen=True)
class Encoding:
    """code = round((x * gains + shifts) / scale) + zero_point"""

    scale: float
    zero_point: int
    gains: Array | None = None
    shifts: Array | None = None

    @property
    def keeps_values(self) -> bool:
        """Then any reader can take the codes."""
        return self.gains is None and self.shifts is None

    def spread(self, build: Builder, x: Value) -> Value:
        for op, vector in (("mul", self.gains), ("add", self.shifts)):
            x = x if vector is None else build(op, x, build.constant(vector, FLOAT32))
        return x

    def parameters(self, build: Builder) -> tuple[Value, Value]:
        return build.constant(self.scale, FLOAT32), build.constant(self.zero_point, INT32)
