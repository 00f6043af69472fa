"""What convolutions and fully connected layers share: their operands, in each precision."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnlfuse.graph import Node, Shape, Value
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import (
    is_int8,
    weight_storage,
)
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.layout import BFLOAT16, ONEDNN_TYPES, Layout
from dnnlfuse.kernels.post_ops import PostOps
from dnnlfuse.kernels.proposal import Pack, Proposal, Read
from dnnlfuse.kernels.steps import Quantization, precision_of
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import cpu
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.attributes import Attributes
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.onednn.primitive import Implementation
from dnnlfuse.passes.fold_affine import Affine
from dnnlfuse.selectors.support import runs_in_bf16

_BF16_READERS = {"conv", "fc", "max_pool", "avg_pool", "add"}


@dataclass(frozen=True)
class Layer:
    """One precision in which a layer can compute."""

    x: Value
    weight: Value
    bias: Value | None
    source_dtype: np.dtype[Any]
    weight_scales: Value | None = None
    quantization: Quantization | None = None
    """Of `x`, in int8."""

    @classmethod
    def forms(cls, space: Workspace, node: Node) -> Iterator[Layer]:
        """int8 if the node is, or bf16 if the plan is. Then float32, for where those have no fast kernel."""
        (x, weight), bias = node.operands[:2], node.optional(2)
        if is_int8(node):
            if space.layout_of(x).dtype == UINT8:
                storage = weight_storage(node)
                yield cls(
                    x,
                    Value.holding(storage.codes),
                    bias,
                    UINT8,
                    Read.numbers(storage.scales).value,
                    space.tensor(x).quantization,
                )
        elif space.target.bf16 and runs_in_bf16(node):
            yield cls(x, weight, bias, BFLOAT16)
        yield cls(x, weight, bias, FLOAT32)

    def stored(self, space: Workspace, value: Value, layout: Layout) -> Layout:
        """A bf16 layer's result stays in bf16, unless some reader would have to widen it."""
        readers = {reader.op for reader in space.graph.readers(value)}
        is_narrow = self.source_dtype == BFLOAT16 and readers <= _BF16_READERS and value.dtype == FLOAT32
        return layout.holding(BFLOAT16) if is_narrow and not space.graph.is_output(value) else layout

    def operands(
        self,
        source: Layout,
        weight_shape: Shape,
        post_ops: PostOps,
        scale_mask: int = 1,
        padded: bool = False,
    ) -> Operands:
        """`weight_shape` is the primitive's, and `scale_mask` marks its axes that count output channels."""
        weights = Pack(self.weight, Layout.plain(self.weight.type.with_shape(weight_shape)))
        reads: dict[int, Read] = {Arg.BIAS: Read.plain(self.bias)} if self.bias else {}
        quantized = self._quantized_reads(post_ops, padded) if self.quantization else {}
        masks = {
            arg: scale_mask if arg == Arg.SCALES + Arg.WEIGHTS else 0 for arg in quantized if arg != Arg.BIAS
        }
        source_read = Read(self.x, source.holding(self.source_dtype))
        return Operands(source_read, weights, {**reads, **quantized}, post_ops, post_ops.attributes(masks))

    def _quantized_reads(self, post_ops: PostOps, padded: bool) -> dict[int, Read]:
        """Whatever is known now goes into the weight's scales and the bias, where it costs nothing."""
        assert self.quantization and self.weight_scales
        fixed = self.quantization.fixed
        if not fixed or (self.bias and not self.bias.constant):
            return {
                Arg.SCALES + Arg.WEIGHTS: Read.plain(self.weight_scales),
                Arg.SCALES + Arg.SRC: Read.plain(self.quantization.scale),
                Arg.ZERO_POINTS + Arg.SRC: Read.plain(self.quantization.zero_point),
            }
        reads = {}
        scales = self.weight_scales.array().astype(np.float64) * fixed.scale
        bias = self.bias.array().astype(np.float64) if self.bias else np.zeros_like(scales)
        if (
            fixed.zero_point and padded
        ):  # Padding stands for real zero, so the correction varies at the border.
            reads[Arg.ZERO_POINTS + Arg.SRC] = Read.plain(self.quantization.zero_point)
        elif fixed.zero_point:
            bias -= fixed.zero_point * scales * self.weight.array().reshape(len(scales), -1).sum(axis=1)
        total = Affine(scales, bias).then(post_ops.take_leading_affine())
        return {
            **reads,
            Arg.SCALES + Arg.WEIGHTS: Read.numbers(total.scale),
            Arg.BIAS: Read.numbers(total.shift),
        }


@dataclass(frozen=True)
class Operands:
    source: Read
    weights: Pack
    others: Mapping[int, Read]
    post_ops: PostOps
    attributes: Attributes

    @property
    def weight_descriptor(self) -> Descriptor:
        dtype = BFLOAT16 if self.source.layout.dtype == BFLOAT16 else self.weights.plain.dtype
        return Descriptor.tagged(self.weights.plain.shape, ONEDNN_TYPES[dtype])

    @property
    def bias_descriptor(self) -> Descriptor | None:
        return self.others[Arg.BIAS].layout.descriptor if Arg.BIAS in self.others else None

    def proposal(self, found: Implementation | None) -> Proposal:
        precision = precision_of(self.source.layout.dtype)
        # Without VNNI only the direct kernels are known to pair channels as `selectors.saturation` expects.
        if found and precision == "int8" and ":gemm" in f":{found.name}" and not cpu.features().vnni:
            found = None
        sources: dict[int, Read | Pack] = {Arg.SRC: self.source, Arg.WEIGHTS: self.weights, **self.others}
        return self.post_ops.proposal(found, sources, precision)
