"""Finding the fastest way to run each chain."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from dnnlfuse.graph import Node
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.arithmetic import BINARY
from dnnlfuse.graph.queries import (
    is_int8,
)
from dnnlfuse.kernels import (
    convolution,
    depthwise,
    direct,
    direct_int8,
    elementwise,
    matmul,
    movement,
    native_matmul,
    normalization,
    pooling,
    products,
    quantize,
    recurrent,
    reduction,
    resampling,
    winograd,
)
from dnnlfuse.kernels.proposal import NativeProposal, Proposal
from dnnlfuse.kernels.reference import add_reference
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.selectors import Chain, Refusal, Support

Kernel = Callable[[Workspace, Chain], Iterator[Proposal]]

NativeKernel = Callable[[Workspace, Chain], Iterator[NativeProposal]]

# Tried first. Each proposes only where it beats oneDNN.
NATIVE_KERNELS: dict[str, Sequence[NativeKernel]] = {
    "conv": [
        winograd.winograd,
        winograd.winograd_int8,
        direct.direct,
        direct_int8.direct_int8,
        depthwise.depthwise,
        depthwise.depthwise_int8,
    ],
    "fc": [direct.direct, direct_int8.direct_int8],
    "matmul": [native_matmul.matmul],
    "batch_norm": [depthwise.batch_norm],
    "resample": [resampling.resample_axis],
}

KERNELS: dict[str, Kernel] = {
    "conv": convolution.convolution,
    "deconv": convolution.convolution,
    "matmul": matmul.matmul,
    "rnn": recurrent.recurrent,
    "resample": resampling.resample,
    "reduce": reduction.reduce,
    "layer_norm": normalization.layer_norm,
    "lrn": normalization.lrn,
    "fc": products.fully_connected,
    "max_pool": pooling.pooling,
    "avg_pool": pooling.pooling,
    "batch_norm": normalization.batch_norm,
    "softmax": normalization.softmax,
    "log_softmax": normalization.softmax,
    "concat": movement.concat,
    "quantize": quantize.quantize,
    "prelu": elementwise.prelu,
    **dict.fromkeys(ELTWISE, elementwise.eltwise),
    **dict.fromkeys(BINARY, elementwise.binary),
}


def lower(space: Workspace, support: Support, chain: Chain) -> list[Refusal]:
    """Add the chain's steps. Links that only a `ref` kernel would carry are split off, and reported."""
    kept, refusals = chain, []
    while not _add_primitive(space, support, kept):
        if not kept.links:
            refusals += _add_without_onednn(space, support, kept)
            break
        kept = kept.without_last()
    for node in kept.nodes:
        space.finish(node)
    if rest := chain.links[len(kept.links) :]:
        refusals.append(Refusal(rest[0], f"oneDNN has no fast {chain.head.op} kernel that carries it"))
        for part in _regrouped(support, rest):
            refusals += lower(space, support, part)
    return refusals


def _add_primitive(space: Workspace, support: Support, chain: Chain) -> bool:
    head = chain.head
    if not support.on_onednn(head):
        return False
    if head.op in ("quantize", "dequantize") and (codes := quantize.without_a_step(space, head)):
        space.place(head.output, codes)
        return True
    if movement.add_assembled(space, head):
        return True
    prefers_bf16 = space.target.bf16 and not is_int8(head) and head.op != "resample"
    for kernel in () if prefers_bf16 else NATIVE_KERNELS.get(head.op, ()):
        if offer := next(kernel(space, chain), None):
            space.accept_native(offer, chain.nodes)
            return True
    for proposal in KERNELS[head.op](space, chain) if head.op in KERNELS else ():
        if proposal.implementation and not proposal.implementation.is_reference:
            space.accept(proposal, chain.nodes)
            return True
    return False


def _add_without_onednn(space: Workspace, support: Support, chain: Chain) -> list[Refusal]:
    node = chain.head
    if movement.is_view(node):
        movement.add_view(space, node)
        return []
    add_reference(space, node)
    if node.op not in KERNELS:
        return []
    objection = (
        support.on_onednn(node).objection or "oneDNN has no fast kernel for these shapes and attributes"
    )
    return [Refusal(node, f"{objection}, so it runs in NumPy")]


def _regrouped(support: Support, nodes: tuple[Node, ...]) -> list[Chain]:
    chains = [Chain(nodes[0])]
    for node in nodes[1:]:
        if support.may_grow(chains[-1]) and support.can_absorb(chains[-1], node):
            chains[-1] = chains[-1].followed_by(node)
        else:
            chains.append(Chain(node))
    return chains
