"""Moving data: views, which cost nothing, and concatenation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dnnlfuse.graph import Node
from dnnlfuse.graph.registry import primitive
from dnnlfuse.kernels.layout import Layout
from dnnlfuse.kernels.proposal import Proposal, Read
from dnnlfuse.kernels.steps import Quantization, Step, Tensor, precision_of
from dnnlfuse.kernels.workspace import Workspace
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.selectors import Chain

# oneDNN plans a longer concatenation, and then takes its later sources for other kinds of argument.
_MAX_PARTS = 512


def is_view(node: Node) -> bool:
    return node.op in ("identity", "reshape") or primitive(node.op).makes_views


def add_view(space: Workspace, node: Node) -> None:
    x = node.operands[0]
    if node.op == "identity":
        views = [space.tensor(x)]
    elif node.op == "reshape":
        views = [_reshaped(space, node)]
    else:
        views = _strided_views(space.read_strided(x, as_stored=True), node)
    for value, view in zip(node.outputs, views, strict=False):
        space.place(value, view)
    space.steps.append(Step(node.op, "view", "view", precision_of(views[0].layout.dtype), node.origins))


def _reshaped(space: Workspace, node: Node) -> Tensor:
    x = node.operands[0]
    if layout := space.layout_of(x).reshaped(node.output.shape):
        return replace(space.tensor(x), layout=layout)
    plain = Layout.plain(space.layout_of(x).type)
    return replace(space.read(x, plain), layout=Layout.plain(plain.type.with_shape(node.output.shape)))


def _strided_views(tensor: Tensor, node: Node) -> list[Tensor]:
    """Let the reference take its views of a stand-in that is never read, and copy their strides."""
    layout = tensor.layout
    stand_in = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), layout.shape, layout.strides)
    return [
        replace(
            tensor,
            layout=Layout(view.shape, layout.dtype, view.strides),
            offset=tensor.offset + (view.ctypes.data - stand_in.ctypes.data) * layout.dtype.itemsize,
        )
        for view in primitive(node.op).run([stand_in], node.attrs)
    ]


def add_assembled(space: Workspace, node: Node) -> bool:
    """Finish a concatenation that some kernel has begun to write in place, by copying the other parts."""
    if node.op != "concat" or not space.assemblies.is_begun(node):
        return False
    whole = space.assemblies.place_of(node.output)
    offset, before = whole.offset, len(space.steps)
    for part in node.operands:
        place = Tensor(whole.buffer, Layout.channels_last(part.type).with_pitch(whole.layout.pitch), offset)
        if space.tensor(part) != place:
            space.copy_into(part, place, node.origins)
        offset += part.shape[1] * part.dtype.itemsize
    if len(space.steps) == before:
        space.steps.append(Step("concat", "view", "view", "f32", node.origins, detail="written in place"))
    space.place(node.output, whole)
    return True


def concat(space: Workspace, chain: Chain) -> Iterator[Proposal]:
    node = chain.head
    if len(node.operands) > _MAX_PARTS:
        return
    largest = max(node.operands, key=lambda part: (part.constant is None, part.type.size))
    quantization = _shared_quantization(space, node)
    dtype = space.layout_of(largest).dtype if quantization else largest.dtype
    for style in space.standard_layouts(largest):
        parts = [Read(part, style.like(part.type).holding(dtype)) for part in node.operands]
        result = style.like(node.output.type).holding(dtype)
        if all(part.layout.block == result.block for part in parts):
            descriptors = [part.layout.descriptor for part in parts]
            found = operations.concat(descriptors, result.descriptor, node.attrs["axis"] % node.output.rank)
            sources = dict(enumerate(parts, Arg.MULTIPLE_SRC))
            yield Proposal(found, sources, result, precision=precision_of(dtype), quantization=quantization)


def _shared_quantization(space: Workspace, node: Node) -> Quantization | None:
    """Set if every operand is stored as codes that mean the same."""
    tensors = [space.tensor(part) for part in node.operands]
    meanings = {
        (tensor.layout.dtype, tensor.quantization and (tensor.quantization.fixed or tensor.quantization))
        for tensor in tensors
    }
    return tensors[0].quantization if len(meanings) == 1 else None
