"""A chain's links, as the post-ops of its primitive."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from dnnlfuse.graph import Node, Value
from dnnlfuse.graph.broadcasting import aligned, lies_along
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.layout import BFLOAT16, Layout
from dnnlfuse.kernels.proposal import Pack, Proposal, Read
from dnnlfuse.kernels.rescaling import linear, with_quantization
from dnnlfuse.kernels.steps import Quantization
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn.abi import Arg, post_op_argument
from dnnlfuse.onednn.attributes import Attributes, BinaryPostOp, EltwisePostOp, PostOp, PreluPostOp, SumPostOp
from dnnlfuse.onednn.primitive import Implementation
from dnnlfuse.passes.fold_affine import Affine, as_affine
from dnnlfuse.selectors import Chain

Project = Callable[[Layout], Layout | None]
"""From a layout in the result's axes to the same memory in the primitive's; None if there is no such view."""


def _unchanged(layout: Layout) -> Layout:
    return layout


def eltwise_post_ops(node: Node) -> list[EltwisePostOp]:
    stages = ELTWISE[node.op].stages(node.attrs)
    return [EltwisePostOp(f"eltwise_{algorithm}", alpha, beta) for algorithm, alpha, beta in stages]


def broadcast_read(value: Value, result: Layout) -> Read:
    """An operand in the layout that a kernel walks fastest while it writes `result`."""
    type = value.type.with_shape(aligned(value.shape, len(result.shape)))
    varying = sum(size > 1 for size in type.shape)
    follows_result = value.shape == result.shape or (varying > 1 and not result.block)
    layout = result.like(type) if follows_result else Layout.plain(type)
    return Read(value, layout.with_rank(value.rank))


class PostOps:
    """One way to carry the links. `options` lists the ways that are worth trying."""

    def __init__(
        self,
        chain: Chain,
        result: Layout,
        project: Project = _unchanged,
        sums: Mapping[Node, SumPostOp] | None = None,
        leading: Sequence[PostOp] = (),
    ) -> None:
        self.result = result if result.dtype == BFLOAT16 else result.holding(chain.output.dtype)
        self.is_expressible = True
        self._entries = list(leading)
        self._project = project
        self._reads: list[Read] = []
        """The operand of each entry that has one, in order."""
        self._addend: Value | None = None
        self._names = tuple("sum" if link in (sums or {}) else link.op for link in chain.links)
        for value, link in chain.flow():
            if sums and link in sums:
                self._addend = link.other_operand(value)
                self._entries.append(sums[link])
            else:
                self._add_link(value, link)

    @classmethod
    def options(
        cls, space: Workspace, chain: Chain, result: Layout, project: Project = _unchanged
    ) -> Iterator[PostOps]:
        """A sum is cheapest, but it overwrites its addend. If that is needed, a binary post-op goes first."""
        free: list[dict[Node, SumPostOp]] = []
        costly: list[dict[Node, SumPostOp]] = []
        for value, link in chain.flow():
            if link.op == "add" and (addend := link.other_operand(value)).shape == value.shape:
                fixed, stored = space.fixed_quantization(addend), space.layout_of(addend).dtype
                if chain.output.dtype == FLOAT32:
                    (free if space.is_expendable(addend) or stored != FLOAT32 else costly).append(
                        {link: SumPostOp()}
                    )
                elif fixed and stored == chain.output.dtype:
                    free.append({link: SumPostOp(*fixed)})
        for sums in [*free[:1], {}, *costly[:1]]:
            if (post_ops := cls(chain, result, project, sums)).is_expressible:
                yield post_ops

    def take_leading_affine(self) -> Affine:
        """Leave a first linear post-op to the caller, whose scales and bias can do it for free."""
        match self._entries:
            case [EltwisePostOp("eltwise_linear", gain, offset), *_]:
                del self._entries[0]
                return Affine(gain, offset)
        return Affine()

    def attributes(self, masks: Mapping[int, int] | None = None) -> Attributes:
        return Attributes(self._entries, masks)

    def proposal(
        self,
        implementation: Implementation | None,
        sources: Mapping[int, Read | Pack],
        precision: str = "f32",
    ) -> Proposal:
        arguments = [
            post_op_argument(index, Arg.SRC_1 if isinstance(entry, BinaryPostOp) else Arg.WEIGHTS)
            for index, entry in enumerate(self._entries)
            if isinstance(entry, BinaryPostOp | PreluPostOp)
        ]
        sources = {**sources, **dict(zip(arguments, self._reads, strict=True))}
        return Proposal(implementation, sources, self.result, self._names, self._addend, precision)

    def _add_link(self, value: Value, link: Node) -> None:
        if link.op in ELTWISE:
            self._entries += eltwise_post_ops(link)
        elif link.op == "quantize":
            fixed = Quantization.of(link).fixed
            assert fixed is not None
            self._entries = with_quantization(
                self._entries, 1 / fixed.scale, fixed.zero_point, link.output.dtype
            )
        elif link.op == "prelu":
            self._add_prelu(link.operands[1])
        elif link.op == "batch_norm":
            self._add_batch_norm(value, link)
        elif link.op == "sub" and link.inputs[0] is not value:
            self._entries.append(linear(-1.0))
            self._add_binary("add", link.operands[0])
        else:
            self._add_binary(link.op, link.other_operand(value))

    def _add_binary(self, op: str, operand: Value) -> None:
        read = broadcast_read(operand, self.result)
        if seen := self._seen(read):
            self._reads.append(read)
            self._entries.append(BinaryPostOp(BINARY[op].onednn or "", seen.descriptor))

    def _add_prelu(self, slopes: Value) -> None:
        seen, whole = self._seen(Read.plain(slopes)), self._project(self.result)
        if seen and whole and len(whole.shape) > 1 and lies_along(seen.shape, whole.shape, axis=1):
            self._reads.append(Read.plain(slopes))
            self._entries.append(PreluPostOp(mask=2 if slopes.type.size > 1 else 0))
        else:
            self.is_expressible = False

    def _add_batch_norm(self, value: Value, link: Node) -> None:
        axis = link.attrs["axis"] % value.rank
        affine = as_affine(link, value, axis)
        assert affine is not None
        for op, vector in (("mul", affine.scale), ("add", affine.shift)):
            self._add_binary(
                op, Read.numbers(np.reshape(vector, (-1,) + (1,) * (value.rank - 1 - axis))).value
            )

    def _seen(self, read: Read) -> Layout | None:
        seen = self._project(read.layout.with_rank(len(self.result.shape)))
        self.is_expressible &= seen is not None
        return seen
