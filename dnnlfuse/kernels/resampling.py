"""Resizing on oneDNN's own primitive."""

from __future__ import annotations

from collections.abc import Iterator

from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.proposal import Proposal, Read
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.passes.resampling import centred_mode
from dnnlfuse.selectors import Chain


def resample(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    node, x = chain.head, chain.head.operands[0]
    if mode := centred_mode(node):
        current = space.layout_of(x)
        source = current if current.block else Layout.channels_last(x.type)
        result = source.like(node.output.type)
        found = operations.resampling(f"resampling_{mode}", source.descriptor, result.descriptor)
        yield Proposal(found, {Arg.SRC: Read(x, source)}, result)
