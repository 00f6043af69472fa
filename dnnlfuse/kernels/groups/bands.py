"""A depthwise layer or a pooling, with the layers around it, on bands that stay in the cache: see bands.c."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import pairwise

from dnnlfuse.graph import Node
from dnnlfuse.graph.queries import filters_channels_apart, window_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.groups.finding import Chains, Group, nested
from dnnlfuse.kernels.groups.gates import is_plain_pointwise
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.depthwise import depthwise_from
from dnnlfuse.kernels.native.direct import direct_from
from dnnlfuse.kernels.native.images import image_read
from dnnlfuse.kernels.native.planar import planar
from dnnlfuse.kernels.native.pooling import pooling_from
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.selectors import Chain, Refusal
from dnnlfuse.sizes import derived, divided_up, example

_STAGES = ("direct", "planar", "depthwise", "pooling", "last")
_STRIPS_A_THREAD, _LINES_A_STRIP = 4, 12  # Each strip computes the lines at its borders again.
_CACHE_LINE = 16  # Floats.


def bands(free: Chains, last: Chain) -> Group | Refusal | None:
    """It looks back from the middle one, or from a pointwise layer after that."""
    chains = [last]
    if _is_pointwise(free, last.head):
        chains.insert(0, free.giving(last.head.operands[0]) or last)
    if not _slides(free, (middle := chains[0]).head) or middle.output.dtype != FLOAT32:
        return None
    if (first := free.giving(middle.head.operands[0])) and (
        _is_pointwise(free, first.head) or _is_stem(free, first.head)
    ):
        chains.insert(0, first)
    objections = {chain: free.objection_to_joining(chain, reader.head) for chain, reader in pairwise(chains)}
    if objections.get(middle):
        chains = []
    elif first and objections.get(first):
        del chains[0]
    if len(chains) > 1 and _pays(free, chains):
        return Group("conv", tuple(chains), functools.partial(_propose, chains=chains, middle=middle))
    apart = next((chain for chain, objection in objections.items() if objection), None)
    if apart and _pays(free, [apart, middle if apart is first else last]):
        return Refusal(
            middle.head, f"it does not run on bands with the layers around it: {objections[apart]}"
        )
    return None


def _pays(free: Chains, chains: Sequence[Chain]) -> bool:
    return costs.bands_are_faster(
        free.target, [chain.output for chain in chains[:-1]], [chain.head for chain in chains]
    )


def _is_pointwise(free: Chains, node: Node) -> bool:
    return (
        node.op == "conv" and node.output.rank == 4 and free.is_float_layer(node) and is_plain_pointwise(node)
    )


def _is_stem(free: Chains, node: Node) -> bool:
    is_dense = node.op == "conv" and node.attrs.get("groups", 1) == 1
    return is_dense and free.is_float_layer(node) and node.operands[0].shape[1] <= costs.IMAGE_CHANNELS


def _slides(free: Chains, node: Node) -> bool:
    if node.op in ("max_pool", "avg_pool"):
        return node.output.rank == 4 and node.output.dtype == FLOAT32
    return filters_channels_apart(node) and node.output.rank == 4 and free.is_float_layer(node)


def _propose(plan: PlanBuilder, chains: Sequence[Chain], middle: Chain) -> NativeProposal | None:
    stages: dict[str, NativeProposal] = {}
    for chain in chains:
        x = chain.head.operands[0]
        source = image_read(plan, x) if chain is chains[0] else Read(x, Layout.channels_last(x.type))
        if chain is middle:
            proposal = (depthwise_from if chain.head.op == "conv" else pooling_from)(plan, chain, source)
        else:
            is_stem = chain is chains[0] and planar(plan, chain, plan.target.microkernels["planar"])
            proposal = is_stem or direct_from(plan, chain, source)
        if not proposal:
            return None
        stages["last" if stages and chain is not middle else proposal.microkernel.name] = proposal
    threads, window, (batch, _, lines, _) = plan.target.threads, window_of(middle.head), middle.output.shape
    wide_line, middle_line = (
        value.shape[1] * value.shape[3] if is_between else 0
        for value, is_between in (
            (middle.head.operands[0], middle is not chains[0]),
            (middle.output, middle is not chains[-1]),
        )
    )
    reach = (window.kernel[0] - 1) * window.dilations[0] + 1
    band_lines, wide_floats, middle_floats = derived(
        _band,
        wide_line,
        middle_line,
        lines,
        reach,
        window.strides[0],
        plan.target.cache_bytes // FLOAT32.itemsize,
    )
    fields = {
        "band_lines": band_lines,
        "strips": derived(_strips, batch, lines, threads)[0],
        "wide_floats": wide_floats,
        "middle_floats": middle_floats,
        "scratch": Scratch(threads * (wide_floats + middle_floats) * FLOAT32.itemsize),
        **dict.fromkeys(_STAGES),
        **{
            name: nested(each, x=None) if at else nested(each)
            for at, (name, each) in enumerate(stages.items())
        },
    }
    names = tuple(name for each in stages.values() for name in each.post_ops)
    detail = f"{', '.join(each.microkernel.name for each in stages.values())} on bands of {example(band_lines)} lines"
    return NativeProposal(
        plan.target.microkernels["bands"], fields, list(stages.values())[-1].result, names, detail
    )


def _band(
    wide_line: int, middle_line: int, lines: int, reach: int, stride: int, room: int
) -> tuple[int, ...]:
    """Its lines, and the floats that it takes before and after the middle kernel."""
    count = min(max(room // (stride * wide_line + middle_line), divided_up(reach, stride), 1), lines)
    sizes = ((count - 1) * stride + reach) * wide_line, count * middle_line
    return count, *(divided_up(size, _CACHE_LINE) * _CACHE_LINE for size in sizes)


def _strips(batch: int, lines: int, threads: int) -> tuple[int]:
    rounds = min(max(batch * lines // (threads * _LINES_A_STRIP), 1), _STRIPS_A_THREAD) if threads > 1 else 1
    return (min(divided_up(rounds * threads, batch), lines),)
