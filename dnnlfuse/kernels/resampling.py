"""Resizing, on oneDNN's primitive where pixel centres are aligned, and otherwise on our own kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.proposal import NativeProposal, Proposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.passes.resampling import centred_mode, constant_taps
from dnnlfuse.selectors import Chain

_OUTPUTS_A_JOB = 8192


def resample(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    node, x = chain.head, chain.head.operands[0]
    if mode := centred_mode(node):
        current = space.layout_of(x)
        source = current if current.block else Layout.channels_last(x.type)
        result = source.like(node.output.type)
        found = operations.resampling(f"resampling_{mode}", source.descriptor, result.descriptor)
        yield Proposal(found, {Arg.SRC: Read(x, source)}, result)


def resample_axis(space: Workspace, chain: Chain) -> Iterator[NativeProposal]:
    node, x = chain.head, chain.head.operands[0]
    taps = constant_taps(node)
    if not space.target.native or len(taps) != 1 or centred_mode(node):
        return
    [(axis, (indices, weights))] = taps.items()
    if indices.min() < 0 or indices.max() >= x.shape[axis]:  # A saved file may hold any numbers.
        return
    if weights is None:
        indices, weights = indices[:, :1], np.ones((len(indices), 1))
    # With the channels last, as the neighbouring convolutions keep them.
    order = (0, *range(2, x.rank), 1) if x.rank > 2 else tuple(range(x.rank))
    inner = math.prod(x.shape[other] for other in order[order.index(axis) + 1 :])
    outer = x.type.size // (x.shape[axis] * inner)
    sizes = (outer, x.shape[axis], len(indices), inner, indices.shape[1], math.ceil(_OUTPUTS_A_JOB / inner))
    sources = (Read(x, Layout.plain(x.type, order)), Read.numbers(indices, np.int64), Read.numbers(weights))
    yield NativeProposal("resample_axis", sizes, sources, Layout.plain(node.output.type, order))
