"""Tensors with any strides and any storage, as our C kernels take them: see elementwise.c and storage.h."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.graph import Shape
from dnnlfuse.graph.strides import View
from dnnlfuse.native.library import Microkernel
from dnnlfuse.native.structs import Fields
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import FixedQuantization, Tensor
from dnnlfuse.sizes import alike, example

READABLE = tuple(map(np.dtype, ("float32", "uint8", "int8", "bool", "int32")))
"""What can be converted to float32. Other types can only be copied."""
# A transposition reads and writes whole cache lines if its tiles are about square.
_TRANSPOSED_TILE = 32


class Operation(NamedTuple):
    name: str
    alpha: float = 0.0
    beta: float = 0.0
    operand: Tensor | None = None


def storage_fields(dtype: np.dtype[Any], codes: FixedQuantization | None = None) -> Fields:
    is_integer = dtype.kind != "f"
    scale, zero_point = codes or (is_integer, 0)
    return {
        "size": dtype.itemsize,
        "is_integer": is_integer,
        "is_signed": dtype.kind == "i",
        "zero_point": zero_point,
        "scale": scale,
    }


def walk_fields(
    kernel: Microkernel,
    result: Layout,
    source: Tensor,
    operations: Sequence[Fields],
    operands: Sequence[Tensor | None],
) -> Fields | None:
    """`ElementwiseArguments`, for operations that lack their operands. None if it has too few axes."""
    tensors = [source, *filter(None, operands)]
    sizes, (written, *strides) = _merged_axes(result, [tensor.layout for tensor in tensors])
    if (spare := kernel.tile.rows - len(sizes)) < 0:
        return None
    is_transposed = any(each[-1] not in (0, 1) for each in example(strides))
    of_tensors = iter(strides)

    def operand(tensor: Tensor | None) -> Fields:
        if tensor is None:
            return {"data": None, "strides": (), "storage": storage_fields(result.dtype)}
        codes = tensor.quantization.fixed if tensor.quantization else None
        steps = (0,) * spare + next(of_tensors)
        return {"data": tensor, "strides": steps, "storage": storage_fields(tensor.layout.dtype, codes)}

    return {
        "sizes": (1,) * spare + sizes,
        "widest_tile": _TRANSPOSED_TILE if is_transposed else kernel.tile.span,
        "count": len(operations),
        "target": {**operand(None), "strides": (0,) * spare + written},
        "source": operand(source),
        "operations": [
            {**each, "operand": operand(read)} for each, read in zip(operations, operands, strict=True)
        ],
    }


class _Axis(NamedTuple):
    size: int
    strides: Shape
    """Of the result, then of each operand."""


def _merged_axes(result: Layout, operands: Sequence[Layout]) -> tuple[Shape, list[Shape]]:
    """As few as can be, in the result's order, with the strides of the result and of each operand."""
    spread = [View(each.shape, each.strides).broadcast_to(shape=result.shape).strides for each in operands]
    axes: list[_Axis] = []
    for at in result.order:
        axis = _Axis(result.shape[at], tuple(strides[at] for strides in (result.strides, *spread)))
        if axis.size == 1:
            continue
        if axes and alike(axes[-1].strides, tuple(stride * axis.size for stride in axis.strides)):
            axis = axis._replace(size=axes.pop().size * axis.size)
        axes.append(axis)
    # A tile has the last two axes, so the one along which the source is dense is among them.
    axes[:-1] = sorted(axes[:-1], key=lambda axis: example(axis.strides[1]) == 1)
    sizes, strides = zip(*(axes or [_Axis(1, (1,) * (1 + len(operands)))]), strict=True)
    return sizes, list(zip(*strides, strict=True))
