"""Layers and poolings in a row, such as expand, depthwise and project, on bands that stay in the cache."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

from dnnlfuse.graph import Node, Value
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.queries import filters_channels_apart, is_int8, window_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.groups.encodings import encoding_at
from dnnlfuse.kernels.groups.finding import Chains, Group, nested
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.depthwise import depthwise_from
from dnnlfuse.kernels.native.depthwise_int8 import depthwise_int8_from
from dnnlfuse.kernels.native.direct import direct_from
from dnnlfuse.kernels.native.direct_int8 import direct_int8_from, lies_in_planes
from dnnlfuse.kernels.native.encoding import Encoding, encode_from
from dnnlfuse.kernels.native.images import image_read
from dnnlfuse.kernels.native.planar import planar
from dnnlfuse.kernels.native.pooling import pooling_from
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.plan.steps import Quantization
from dnnlfuse.selectors import Chain, Refusal
from dnnlfuse.sizes import derived, divided_up, example

_KINDS = ("direct", "planar", "depthwise", "pooling", "encode", "direct_int8", "depthwise_int8")
_STRIPS_A_THREAD, _LINES_A_STRIP = 4, 16  # Each strip computes the lines at its borders again.
_CACHE_LINE = 64


class _Stage(NamedTuple):
    chains: tuple[Chain, ...]
    """Only an encoding has several."""
    decoding: Chain | None = None
    """The dequantize node before it, which only says what the codes that it reads mean."""
    encoding: Encoding | None = None
    """Set if it only makes codes."""

    @property
    def chain(self) -> Chain:
        return self.chains[-1]

    @property
    def x(self) -> Value:
        return self.encoding.x if self.encoding else self.chain.head.operands[0]

    @property
    def codes(self) -> Quantization | None:
        return Quantization.of(self.decoding.head) if self.decoding else None


def bands(free: Chains, last: Chain) -> Group | Refusal | None:
    if not (stage := _as_stage(free, last)):
        return None
    stages, objection, most = [stage], None, free.target.microkernels["bands"].tile.taps
    while len(stages) < most and not _is_stem(stages[0].chain.head):
        reader, x = stages[0].chains[0].head, stages[0].x
        steps = [(stages[0].decoding, reader)] if stages[0].decoding else []
        if stages[0].decoding:
            reader, x = stages[0].decoding.head, stages[0].decoding.head.operands[0]
        if not ((chain := free.giving(x)) and (earlier := _as_stage(free, chain))):
            break
        heads = [each.chain.head for each in (earlier, *stages) if not each.encoding]
        if not costs.bands_are_faster(free.target, x, heads):
            break
        if objection := next(
            filter(None, starmap(free.objection_to_joining, [*steps, (chain, reader)])), None
        ):
            break
        stages.insert(0, earlier)
    reason = f"it does not run on bands with the layer before it: {objection}"
    refusal = Refusal(stages[0].chain.head, reason) if objection else None
    in_planes = (
        free.graph.is_output(last.output)
        and last.output.dtype == FLOAT32
        and not _is_stem(last.head)
        and costs.planes_from_bands_are_faster(free.target, last.head)
    )
    if len(stages) == 1 and not in_planes:
        return refusal
    inner = (chain for stage in stages[1:] for chain in (stage.decoding, *stage.chains) if chain)
    op = next(stage.chain.head.op for stage in stages if not stage.encoding)
    return Group(
        op,
        (*stages[0].chains, *inner),
        functools.partial(_propose, stages=stages, in_planes=in_planes),
        refusal,
    )


def _as_stage(free: Chains, chain: Chain) -> _Stage | None:
    node, graph = chain.head, free.graph
    if node.output.rank != 4 or not all(value.type.size for value in (*node.operands, node.output)):
        return None
    if node.op not in ("conv", "max_pool", "avg_pool"):
        found = encoding_at(free, chain)
        return _Stage(found[1], encoding=found[0]) if found and found[0].axis == 1 else None
    stage = _Stage((chain,))
    if graph.made_by(node.operands[0], "dequantize"):
        stage = _Stage((chain,), free.giving(node.operands[0]))
        is_unsigned = stage.decoding and stage.decoding.head.operands[0].dtype == UINT8
        if not (is_unsigned and stage.codes and stage.codes.fixed):
            return None
    if node.op != "conv":
        is_right = node.output.dtype == FLOAT32 and (
            chain.output.dtype == UINT8 or not (stage.codes or chain.links)
        )
        return stage if is_right else None
    if is_int8(node):
        is_right = bool(stage.codes) and window_of(node).dilations[0] == 1
    else:
        is_right = free.is_float_layer(node) and not stage.codes and chain.output.dtype == FLOAT32
    is_light = filters_channels_apart(node) or window_of(node).keeps_pixels or _is_stem(node)
    return stage if is_right and is_light else None


def _is_stem(node: Node) -> bool:
    is_dense = node.op == "conv" and node.attrs.get("groups", 1) == 1 and not window_of(node).keeps_pixels
    return is_dense and node.operands[0].shape[1] <= costs.IMAGE_CHANNELS


def _proposal_for(plan: PlanBuilder, stage: _Stage, is_first: bool) -> NativeProposal | None:
    chain, x, codes = stage.chain, stage.x, stage.codes
    node, source = chain.head, Read(x, Layout.channels_last(x.type).holding(UINT8 if codes else FLOAT32))
    if is_first and plan.layout_of(x).dtype != source.layout.dtype:  # Such as bf16.
        return None
    if is_first and not codes:
        source = image_read(plan, x)
    if stage.encoding:
        return encode_from(plan, stage.encoding, source)
    if node.op != "conv":
        return pooling_from(plan, chain, source, codes)
    if codes and filters_channels_apart(node):
        return depthwise_int8_from(plan, chain, codes.fixed)
    if codes:
        return direct_int8_from(plan, chain, codes.fixed, is_first and lies_in_planes(plan, node))
    if filters_channels_apart(node):
        return depthwise_from(plan, chain, source)
    stem = planar(plan, chain, plan.target.microkernels["planar"]) if is_first else None
    return stem or direct_from(plan, chain, source)


def _propose(plan: PlanBuilder, stages: Sequence[_Stage], in_planes: bool) -> NativeProposal | None:
    parts = [part for stage in stages if (part := _proposal_for(plan, stage, stage is stages[0]))]
    if len(parts) < len(stages):
        return None
    results, threads = [stage.chain.output for stage in stages], plan.target.threads
    output, line_bytes = results[-1], [x.shape[1] * x.shape[3] * x.dtype.itemsize for x in results]
    windows = tuple((1, 1) if stage.encoding else _lines_read(stage.chain.head) for stage in stages)
    band_lines, *sizes = derived(
        _bands,
        plan.target.cache_bytes,
        windows,
        output.shape[2],
        *line_bytes[:-1],
        line_bytes[-1] * in_planes,
    )
    fields = {
        "count": len(parts),
        "band_lines": band_lines,
        "strips": derived(_strips, output.shape[0], output.shape[2], threads)[0],
        "scratch_bytes": sum(sizes),
        "scratch": Scratch(threads * sum(sizes)),
        "stages": [
            {
                **dict.fromkeys(_KINDS),
                "size": part.result.dtype.itemsize,
                "bytes": size,
                part.microkernel.name: nested(part) if part is parts[0] else nested(part, x=None),
            }
            for part, size in zip(parts, sizes, strict=True)
        ],
    }
    names = tuple(name for part in parts for name in part.post_ops)
    detail = f"{', '.join(part.microkernel.name for part in parts)} on bands of {example(band_lines)} lines"
    result = Layout.plain(output.type) if in_planes else parts[-1].result
    precision = "int8" if any(is_int8(stage.chain.head) for stage in stages) else "f32"
    return NativeProposal(plan.target.microkernels["bands"], fields, result, names, detail, precision)


def _lines_read(node: Node) -> tuple[int, int]:
    """For one line of its result, and for each further one."""
    window = window_of(node)
    return (int(window.kernel[0]) - 1) * window.dilations[0] + 1, window.strides[0]


def _bands(room: int, windows: Sequence[tuple[int, int]], height: int, *line_bytes: int) -> tuple[int, ...]:
    """The last stage's lines in a band, and then the bytes of each stage's band."""

    def sizes(lines: int) -> list[int]:
        found = []
        for (first, further), size in zip(windows[::-1], line_bytes[::-1], strict=True):
            found.append(divided_up(lines * size, _CACHE_LINE) * _CACHE_LINE)
            lines = first + (lines - 1) * further
        return found[::-1]

    lines = min(max(room // (sum(sizes(2)) - sum(sizes(1)) + 1), 2), height)
    return lines, *sizes(lines)


def _strips(batch: int, lines: int, threads: int) -> tuple[int]:
    rounds = min(max(batch * lines // (threads * _LINES_A_STRIP), 1), _STRIPS_A_THREAD) if threads > 1 else 1
    return (min(divided_up(rounds * threads, batch), lines),)
