"""Layers and poolings in a row, such as expand, depthwise and project, on bands that stay in the cache."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from dnnlfuse.graph import Node
from dnnlfuse.graph.queries import filters_channels_apart, window_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.groups.finding import Chains, Group, nested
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

_KINDS = ("direct", "planar", "depthwise", "pooling")
_STRIPS_A_THREAD, _LINES_A_STRIP = 4, 16  # Each strip computes the lines at its borders again.
_CACHE_LINE = 16  # Floats.


def bands(free: Chains, last: Chain) -> Group | Refusal | None:
    if not _is_stage(free, last):
        return None
    chains, objection, most = [last], None, free.target.microkernels["bands"].tile.taps
    while len(chains) < most and not _is_stem(free, chains[0].head):
        earlier = free.giving(chains[0].head.operands[0])
        if (
            not earlier
            or not (_is_stage(free, earlier) or _is_stem(free, earlier.head))
            or earlier.output.dtype != FLOAT32
        ):
            break
        if not costs.bands_are_faster(
            free.target, earlier.output, [chain.head for chain in (earlier, *chains)]
        ):
            break
        if objection := free.objection_to_joining(earlier, chains[0].head):
            break
        chains.insert(0, earlier)
    reason = f"it does not run on bands with the layer before it: {objection}"
    refusal = Refusal(chains[0].head, reason) if objection else None
    in_planes = free.graph.is_output(last.output) and costs.planes_from_bands_are_faster(
        free.target, last.head
    )
    if len(chains) == 1 and not in_planes:
        return refusal
    propose = functools.partial(_propose, chains=chains, in_planes=in_planes)
    return Group(chains[0].head.op, tuple(chains), propose, refusal)


def _is_stage(free: Chains, chain: Chain) -> bool:
    node = chain.head
    if (
        node.op not in ("conv", "max_pool", "avg_pool")
        or node.output.rank != 4
        or chain.output.dtype != FLOAT32
    ):
        return False
    if node.op != "conv":
        return bool(node.operands[0].type.size and node.output.type.size)
    return free.is_float_layer(node) and (filters_channels_apart(node) or window_of(node).keeps_pixels)


def _is_stem(free: Chains, node: Node) -> bool:
    is_dense = node.op == "conv" and node.output.rank == 4 and node.attrs.get("groups", 1) == 1
    return is_dense and free.is_float_layer(node) and node.operands[0].shape[1] <= costs.IMAGE_CHANNELS


def _stage(plan: PlanBuilder, chain: Chain, is_first: bool) -> NativeProposal | None:
    node, x = chain.head, chain.head.operands[0]
    source = image_read(plan, x) if is_first else Read(x, Layout.channels_last(x.type))
    if node.op != "conv":
        return pooling_from(plan, chain, source)
    if filters_channels_apart(node):
        return depthwise_from(plan, chain, source)
    stem = planar(plan, chain, plan.target.microkernels["planar"]) if is_first else None
    return stem or direct_from(plan, chain, source)


def _propose(plan: PlanBuilder, chains: Sequence[Chain], in_planes: bool) -> NativeProposal | None:
    if plan.layout_of(chains[0].head.operands[0]).dtype != FLOAT32:  # Codes, or bf16.
        return None
    stages = [stage for chain in chains if (stage := _stage(plan, chain, chain is chains[0]))]
    if len(stages) < len(chains):
        return None
    output, threads = chains[-1].output, plan.target.threads
    line_floats = [chain.output.shape[1] * chain.output.shape[3] for chain in chains]
    windows = tuple(_lines_read(chain.head) for chain in chains)
    room = plan.target.cache_bytes // FLOAT32.itemsize
    band_lines, *floats = derived(
        _bands, room, windows, output.shape[2], *line_floats[:-1], line_floats[-1] * in_planes
    )
    fields = {
        "count": len(stages),
        "band_lines": band_lines,
        "strips": derived(_strips, output.shape[0], output.shape[2], threads)[0],
        "scratch_floats": sum(floats),
        "scratch": Scratch(threads * sum(floats) * FLOAT32.itemsize),
        "stages": [
            {
                **dict.fromkeys(_KINDS),
                "floats": size,
                stage.microkernel.name: nested(stage) if stage is stages[0] else nested(stage, x=None),
            }
            for stage, size in zip(stages, floats, strict=True)
        ],
    }
    names = tuple(name for stage in stages for name in stage.post_ops)
    detail = (
        f"{', '.join(stage.microkernel.name for stage in stages)} on bands of {example(band_lines)} lines"
    )
    result = Layout.plain(output.type) if in_planes else stages[-1].result
    return NativeProposal(plan.target.microkernels["bands"], fields, result, names, detail)


def _lines_read(node: Node) -> tuple[int, int]:
    """For one line of its result, and for each further one."""
    window = window_of(node)
    return (int(window.kernel[0]) - 1) * window.dilations[0] + 1, window.strides[0]


def _bands(room: int, windows: Sequence[tuple[int, int]], height: int, *line_floats: int) -> tuple[int, ...]:
    """The last stage's lines in a band, and then the floats of each stage's band."""

    def sizes(lines: int) -> list[int]:
        found = []
        for (first, further), floats in zip(windows[::-1], line_floats[::-1], strict=True):
            found.append(divided_up(lines * floats, _CACHE_LINE) * _CACHE_LINE)
            lines = first + (lines - 1) * further
        return found[::-1]

    lines = min(max(room // (sum(sizes(2)) - sum(sizes(1)) + 1), 2), height)
    return lines, *sizes(lines)


def _strips(batch: int, lines: int, threads: int) -> tuple[int]:
    rounds = min(max(batch * lines // (threads * _LINES_A_STRIP), 1), _STRIPS_A_THREAD) if threads > 1 else 1
    return (min(divided_up(rounds * threads, batch), lines),)
