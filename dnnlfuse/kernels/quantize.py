"""Quantize and dequantize on their own.

Dequantizing costs nothing here: the codes stay where they are, marked with their scale, and become floats
only if a reader needs floats.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dnnlfuse.graph import Node
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.proposal import Proposal, Read
from dnnlfuse.kernels.steps import Quantization, Tensor
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.attributes import Attributes
from dnnlfuse.selectors import Chain


def without_a_step(space: Workspace, node: Node) -> Tensor | None:
    """The node's result, if the codes that it stands for already exist."""
    x, quantization = node.operands[0], Quantization.of(node)
    if node.op == "dequantize":
        space.keep(quantization.scale, quantization.zero_point)
        return replace(space.tensor(x), quantization=quantization)
    same_codes = quantization.fixed and quantization.fixed == space.fixed_quantization(x)
    if same_codes and space.layout_of(x).dtype == node.output.dtype:
        return replace(space.tensor(x), quantization=None)
    return None


def quantize(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    node, x = chain.head, chain.head.operands[0]
    # oneDNN adds the zero point before it rounds, which moves ties. Codes that are returned must be exact.
    if any(value is node.output for _, value in space.graph.outputs):
        return
    stored = space.tensor(x)
    source = stored.layout if stored.layout.suits_onednn else Layout.plain(stored.layout.type)
    reads = Quantization.of(node).arguments(Arg.DST)
    if stored.quantization:
        reads |= stored.quantization.arguments(Arg.SRC)
    result = _layout_for_readers(space, node)
    if any(each and each.has_zero_point for each in (Quantization.of(node), stored.quantization)):
        source = source if source.is_dense and not source.block else result.holding(source.dtype)
        result = source.holding(result.dtype)
    found = operations.reorder(
        source.descriptor, result.descriptor, Attributes(masks=dict.fromkeys(reads, 0))
    )
    sources = {Arg.SRC: Read(x, source), **{arg: Read.plain(value) for arg, value in reads.items()}}
    yield Proposal(found, sources, result, precision="int8")


def _layout_for_readers(space: Workspace, node: Node) -> Layout:
    """Quantizing is a reorder anyway, so it may as well write what the next layer reads."""
    graph, type = space.graph, node.output.type
    readers = {reader.op for middle in graph.readers(node.output) for reader in graph.readers(middle.output)}
    current = space.standard_layouts(node.operands[0])[0]
    if "fc" in readers:
        return Layout.plain(type)
    return Layout.channels_last(type) if "conv" in readers or current.block else current.holding(type.dtype)
