"""Float weights as our C kernels read them."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Array, Constant, TensorType, Value
from dnnlfuse.onednn.memory import aligned_bytes
from dnnlfuse.plan.proposal import Read
from dnnlfuse.target import Target


def in_panels(
    weight: Value, target: Target, padded_channels: int = 0, evaluation: Array | None = None
) -> Read:
    """(panels, points, channels, filters of a panel). `evaluation` takes a kernel's taps to the points."""
    packer, (filters, channels, *kernel) = target.microkernels["pack_panels"], weight.shape
    assert weight.constant
    taps, panel = math.prod(kernel), packer.tile.panel
    points, padded_channels = taps if evaluation is None else len(evaluation), padded_channels or channels
    type = TensorType((math.ceil(filters / panel), points, padded_channels, panel))

    def pack(array: Array) -> Array:
        packed = aligned_bytes(type.nbytes).view(type.dtype).reshape(type.shape)
        by_tap = np.require(
            array.reshape(filters, channels, taps), requirements="A"
        )  # A transpose stays a view.
        packer.run(
            filters=filters,
            channels=channels,
            padded_channels=padded_channels,
            taps=taps,
            points=points,
            threads=target.threads,
            packed=packed,
            weights=by_tap,
            strides=[stride // by_tap.itemsize for stride in by_tap.strides],
            evaluation=evaluation,
        )
        return packed

    how = "panels", None if evaluation is None else evaluation.tobytes()
    return Read.plain(Value.holding(Constant.derived(type, how, pack, weight.constant)))
