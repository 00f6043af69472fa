"""Giving an epilogue to a primitive, as its post-ops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from dnnlfuse.graph import Node, Value
from dnnlfuse.graph.broadcasting import aligned, lies_along
from dnnlfuse.graph.eltwise import Stage
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.epilogue import Binary, Epilogue, Prelu, Sum, full_size_adds
from dnnlfuse.onednn.abi import Arg, post_op_argument
from dnnlfuse.onednn.attributes import Attributes, BinaryPostOp, EltwisePostOp, PostOp, PreluPostOp, SumPostOp
from dnnlfuse.onednn.operations import Found
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Pack, Proposal, Read
from dnnlfuse.plan.steps import precision_of
from dnnlfuse.selectors import Chain

Project = Callable[[Layout], Layout | None]
"""From a layout in the result's axes to the same memory in the primitive's; None if there is no such view."""


def unchanged(layout: Layout) -> Layout:
    return layout


def eltwise_post_op(stage: Stage) -> EltwisePostOp:
    return EltwisePostOp(f"eltwise_{stage.algorithm}", stage.alpha, stage.beta)


def broadcast_read(value: Value, result: Layout) -> Read:
    """An operand in the layout that a kernel walks fastest while it writes `result`."""
    type = value.type.with_shape(aligned(value.shape, len(result.shape)))
    varying = sum(size > 1 for size in type.shape)
    follows_result = value.shape == result.shape or (varying > 1 and not result.block)
    layout = result.like(type) if follows_result else Layout.plain(type)
    return Read(value, layout.with_rank(value.rank))


def epilogues_to_try(plan: PlanBuilder, chain: Chain) -> Iterator[Epilogue]:
    """A sum is cheapest, but it overwrites its addend. If that is needed, a binary post-op goes first."""
    free: list[dict[Node, Sum]] = []
    costly: list[dict[Node, Sum]] = []
    for link, addend in full_size_adds(chain):
        fixed, stored = plan.fixed_quantization(addend), plan.layout_of(addend).dtype
        if chain.output.dtype == FLOAT32:
            (free if plan.is_expendable(addend) or stored != FLOAT32 else costly).append({link: Sum(addend)})
        elif fixed and stored == chain.output.dtype:
            free.append({link: Sum(addend, *fixed)})
    for sums in [*free[:1], {}, *costly[:1]]:
        yield Epilogue.of(chain, sums).with_quantization_folded()


def with_post_ops(
    find: Callable[[Attributes], Found],
    sources: Mapping[int, Read | Pack],
    result: Layout,
    epilogue: Epilogue,
    project: Project = unchanged,
    masks: Mapping[int, int] | None = None,
) -> Proposal:
    """The epilogue's quantization must have been folded. `masks` are as `Attributes` takes them."""
    entries: list[PostOp] = []
    reads = dict(sources)
    addend: Value | None = None

    def seen(read: Read) -> Layout | None:
        return project(read.layout.with_rank(len(result.shape)))

    for index, post_op in enumerate(epilogue.post_ops):
        match post_op:
            case Stage():
                entries.append(eltwise_post_op(post_op))
            case Sum(addend, scale, zero_point):
                entries.append(SumPostOp(scale, zero_point))
            case Binary(op, operand) if layout := seen(read := broadcast_read(operand, result)):
                entries.append(BinaryPostOp(BINARY[op].onednn or "", layout.descriptor))
                reads[post_op_argument(index, Arg.SRC_1)] = read
            case Prelu(slopes) if _lies_along_channels(seen(Read.plain(slopes)), project(result)):
                entries.append(PreluPostOp(mask=2 if slopes.type.size > 1 else 0))
                reads[post_op_argument(index, Arg.WEIGHTS)] = Read.plain(slopes)
            case _:
                return Proposal(None, sources, result)
    source = sources[Arg.SRC]
    assert isinstance(source, Read)
    found = find(Attributes(entries, masks))
    return Proposal(found, reads, result, epilogue.names, addend, precision_of(source.layout.dtype))


def _lies_along_channels(slopes: Layout | None, result: Layout | None) -> bool:
    return bool(
        slopes and result and len(result.shape) > 1 and lies_along(slopes.shape, result.shape, axis=1)
    )
