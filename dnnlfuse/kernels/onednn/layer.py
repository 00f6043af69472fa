"""What convolutions and fully connected layers share: their operands, in each precision."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import is_int8, traits_of, weight_storage, window_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.epilogue import Epilogue, fold_scales
from dnnlfuse.kernels.narrow import stays_narrow
from dnnlfuse.kernels.onednn.post_ops import Project, epilogues_to_try, unchanged, with_post_ops
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.attributes import Attributes
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.onednn.operations import Found
from dnnlfuse.onednn.problem import TensorSpec
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import BFLOAT16, ONEDNN_TYPES, Layout
from dnnlfuse.plan.proposal import Pack, Proposal, Read
from dnnlfuse.selectors import Chain

Operation = Callable[[Descriptor, Descriptor, Descriptor | None, Descriptor, Attributes], Found]
"""Takes the source, the weights, the bias and the result."""


@dataclass(frozen=True)
class Layer:
    """A chain that a layer leads, in one precision."""

    plan: PlanBuilder
    chain: Chain
    source_dtype: np.dtype[Any]

    @classmethod
    def forms(cls, plan: PlanBuilder, chain: Chain) -> Iterator[Layer]:
        """int8 if the node is, or bf16 if the plan is. Then float32, for where those have no fast kernel."""
        if is_int8(chain.head):
            if plan.layout_of(chain.head.operands[0]).dtype == UINT8:
                yield cls(plan, chain, UINT8)
        elif plan.target.bf16 and traits_of(chain.head).reads_bf16:
            yield cls(plan, chain, BFLOAT16)
        yield cls(plan, chain, FLOAT32)

    @property
    def is_int8(self) -> bool:
        return self.source_dtype == UINT8

    def stored(self, result: Layout) -> Layout:
        value = self.chain.output
        is_narrow = self.source_dtype == BFLOAT16 and stays_narrow(self.plan, value)
        return result.holding(BFLOAT16 if is_narrow else value.dtype)

    def proposals(
        self,
        operation: Operation,
        source: Layout,
        weight_shape: Shape,
        result: Layout,
        project: Project = unchanged,
    ) -> Iterator[Proposal]:
        """`weight_shape` is in the primitive's axes."""
        node, source = self.chain.head, source.holding(self.source_dtype)
        x, weight = node.operands[:2]
        weight = Value.holding(weight_storage(node).codes) if self.is_int8 else weight
        packed = Pack(weight, Layout.plain(weight.type.with_shape(weight_shape)))
        weight_type = ONEDNN_TYPES[BFLOAT16 if self.source_dtype == BFLOAT16 else weight.dtype]
        weights = Descriptor.of(TensorSpec(weight_shape, weight_type))
        seen_source, seen_result = project(source), project(result)
        assert seen_source and seen_result
        filter_axes = 0b11 if node.attrs.get("groups", 1) > 1 else 0b1
        for whole in epilogues_to_try(self.plan, self.chain):
            reads, epilogue = self._parameters(whole)
            bias = reads[Arg.BIAS].layout.descriptor if Arg.BIAS in reads else None
            find = functools.partial(operation, seen_source.descriptor, weights, bias, seen_result.descriptor)
            masks = {
                arg: filter_axes if arg == Arg.SCALES + Arg.WEIGHTS else 0 for arg in reads if arg != Arg.BIAS
            }
            sources: dict[int, Read | Pack] = {Arg.SRC: Read(x, source), Arg.WEIGHTS: packed, **reads}
            yield with_post_ops(find, sources, result, epilogue, project, masks)

    def _parameters(self, epilogue: Epilogue) -> tuple[dict[int, Read], Epilogue]:
        """The bias, the scales and the zero point, and what they leave of the epilogue."""
        node, bias = self.chain.head, self.chain.head.optional(2)
        reads: dict[int, Read] = {Arg.BIAS: Read.plain(bias)} if bias else {}
        if not self.is_int8:
            return reads, epilogue
        codes = self.plan.tensor(node.operands[0]).quantization
        assert codes
        zero_point = {Arg.ZERO_POINTS + Arg.SRC: Read.plain(codes.zero_point)}
        if not (fixed := codes.fixed) or (bias and not bias.constant):
            reads[Arg.SCALES + Arg.WEIGHTS] = Read.numbers(weight_storage(node).scales)
            return {**reads, Arg.SCALES + Arg.SRC: Read.plain(codes.scale), **zero_point}, epilogue
        # Padding stands for real zero, so the correction for a zero point varies at the border.
        varies = bool(fixed.zero_point and traits_of(node).window and window_of(node).is_padded)
        affine, rest = fold_scales(node, fixed, epilogue, with_zero_point=not varies)
        reads = {Arg.BIAS: Read.numbers(affine.shift), Arg.SCALES + Arg.WEIGHTS: Read.numbers(affine.scale)}
        return reads | zero_point if varies else reads, rest
