"""What both engines ask about tensors that are stored as codes."""

from __future__ import annotations

from collections.abc import Sequence

from dnnlfuse.graph import Graph, Node, Value
from dnnlfuse.graph.queries import is_int8, window_of
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import Quantization

_PLANES, _LONGEST_STRIDE = (3, 4), 4


def layout_of_codes(graph: Graph, codes: Value) -> Layout | None:
    """Quantizing is a pass over memory anyway, so it may as well write what the next layer reads."""
    readers = {reader.op for middle in graph.readers(codes) for reader in graph.readers(middle.output)}
    if "fc" in readers:
        return Layout.plain(codes.type)
    return Layout.channels_last(codes.type) if "conv" in readers else None


def reads_planes(layer: Node) -> bool:
    """Whether our int8 kernel can take this layer's image with a plane for each channel, as it is fed."""
    if layer.op != "conv" or layer.output.rank != 4 or layer.attrs.get("groups", 1) > 1 or not is_int8(layer):
        return False
    window = window_of(layer)
    return (
        layer.operands[1].shape[1] in _PLANES
        and window.dilations[1] == 1
        and window.strides[1] <= _LONGEST_STRIDE
    )


def shared_quantization(plan: PlanBuilder, parts: Sequence[Value]) -> Quantization | None:
    """Set if every part is stored as codes that mean the same."""
    tensors = [plan.tensor(part) for part in parts]
    meanings = {
        (tensor.layout.dtype, tensor.quantization and (tensor.quantization.fixed or tensor.quantization))
        for tensor in tensors
    }
    return tensors[0].quantization if len(meanings) == 1 else None
