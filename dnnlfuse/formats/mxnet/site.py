"""A node under translation, for the operators that wrap others: fused and quantized ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dnnlfuse.formats.mxnet.attributes import Attributes
from dnnlfuse.formats.mxnet.codes import Codes, calibration
from dnnlfuse.formats.mxnet.operators import TRANSLATORS
from dnnlfuse.formats.mxnet.symbol_file import SymbolFile, SymbolNode
from dnnlfuse.graph import Builder, Value


@dataclass(frozen=True)
class Site:
    node: SymbolNode
    attrs: Attributes
    inputs: Sequence[Value]
    codes: Codes
    inline: Callable[[Builder, SymbolFile, Sequence[Value]], list[Value]]
    """Adds a subgraph's nodes, for these values of its variables, and gives its outputs."""

    @property
    def build(self) -> Builder:
        return self.codes.build

    def plain(self, op: str, inputs: Sequence[Value]) -> Sequence[Value]:
        """A float operator, with this node's attributes."""
        if op not in TRANSLATORS:
            raise NotImplementedError(f"the operator {op} in it is not supported")
        return TRANSLATORS[op](self.build, self.attrs, inputs)

    def refuse_unread_attributes(self) -> None:
        if unknown := self.attrs.not_understood():
            raise NotImplementedError(f"the attribute {unknown[0]!r} is not understood")

    def quantized_result(
        self, real: Value, dtype: str = "int8", headroom: Value | None = None
    ) -> Sequence[Value]:
        """Floats, codes for the calibrated range, or else int32 sums, as the attributes say."""
        ends = calibration(self.attrs)
        float_type = self.attrs.dtype("enabled_float_output", None)
        if self.attrs.flag("enable_float_output") or float_type:
            return [real if float_type in (None, "float32") else self.build("cast", real, dtype=float_type)]
        if ends is None:
            return self.codes.unrounded(real)
        range = self.codes.fixed_range(ends)
        if headroom:
            range = self.codes.range(
                self.build("sub", range.low, headroom), self.build("add", range.high, headroom)
            )
        return self.codes.encode(real, dtype, range)


Wrapper = Callable[[Site], Sequence[Value]]
