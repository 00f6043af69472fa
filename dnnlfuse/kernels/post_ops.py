"""A chain's links, as the post-ops of its primitive."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from dnnlfuse.graph import Constant, Node, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.graph.traits import aligned, lies_along
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.proposal import Pack, Proposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn.abi import Arg, post_op_argument
from dnnlfuse.onednn.attributes import Attributes, BinaryPostOp, EltwisePostOp, PostOp, PreluPostOp, SumPostOp
from dnnlfuse.onednn.primitive import Implementation
from dnnlfuse.passes.fold_affine import as_affine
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
        summed: Node | None = None,
        leading: Sequence[PostOp] = (),
    ) -> None:
        self.result = result
        self.entries = list(leading)
        self.is_expressible = True
        self._project = project
        self._sources: dict[int, Read] = {}
        self._addend: Value | None = None
        self._names = tuple("sum" if link is summed else link.op for link in chain.links)
        for value, link in chain.flow():
            if link is summed:
                self._addend = link.other_operand(value)
                self.entries.append(SumPostOp())
            else:
                self._add_link(value, link)

    @classmethod
    def options(
        cls, space: Workspace, chain: Chain, result: Layout, project: Project = _unchanged
    ) -> Iterator[PostOps]:
        """A sum is cheapest but overwrites its addend, so a binary post-op goes first if that is needed."""
        addends = {
            link: link.other_operand(value)
            for value, link in chain.flow()
            if link.op == "add" and link.other_operand(value).shape == value.shape
        }
        free = [link for link, addend in addends.items() if space.is_expendable(addend)]
        for summed in dict.fromkeys([*free[:1], None, *list(addends)[:1]]):
            if (post_ops := cls(chain, result, project, summed)).is_expressible:
                yield post_ops

    def attributes(self) -> Attributes:
        return Attributes(self.entries)

    def proposal(self, implementation: Implementation | None, sources: Mapping[int, Read | Pack]) -> Proposal:
        return Proposal(implementation, {**sources, **self._sources}, self.result, self._names, self._addend)

    def _add_link(self, value: Value, link: Node) -> None:
        if link.op in ELTWISE:
            self.entries += eltwise_post_ops(link)
        elif link.op == "prelu":
            self._add_prelu(link.operands[1])
        elif link.op == "batch_norm":
            self._add_batch_norm(value, link)
        elif link.op == "sub" and link.inputs[0] is not value:
            self.entries.append(EltwisePostOp("eltwise_linear", -1.0))
            self._add_binary("add", link.operands[0])
        else:
            self._add_binary(link.op, link.other_operand(value))

    def _add_binary(self, op: str, operand: Value) -> None:
        read = broadcast_read(operand, self.result)
        if seen := self._seen(read):
            self._sources[post_op_argument(len(self.entries), Arg.SRC_1)] = read
            self.entries.append(BinaryPostOp(BINARY[op].onednn or "", seen.descriptor))

    def _add_prelu(self, slopes: Value) -> None:
        seen, whole = self._seen(Read.plain(slopes)), self._project(self.result)
        if seen and whole and len(whole.shape) > 1 and lies_along(seen.shape, whole.shape, axis=1):
            self._sources[post_op_argument(len(self.entries), Arg.WEIGHTS)] = Read.plain(slopes)
            self.entries.append(PreluPostOp(mask=2 if slopes.type.size > 1 else 0))
        else:
            self.is_expressible = False

    def _add_batch_norm(self, value: Value, link: Node) -> None:
        axis = link.attrs["axis"] % value.rank
        affine = as_affine(link, value, axis)
        assert affine is not None
        for op, vector in (("mul", affine.scale), ("add", affine.shift)):
            per_channel = np.asarray(vector, np.float32).reshape((-1,) + (1,) * (value.rank - 1 - axis))
            self._add_binary(op, Value.holding(Constant.of(per_channel)))

    def _seen(self, read: Read) -> Layout | None:
        seen = self._project(read.layout.with_rank(len(self.result.shape)))
        self.is_expressible &= seen is not None
        return seen
