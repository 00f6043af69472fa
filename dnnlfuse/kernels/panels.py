"""Float weights as our C kernels read them."""

from __future__ import annotations

import ctypes
import math

import numpy as np

from dnnlfuse.graph import Array, Constant, TensorType, Value
from dnnlfuse.kernels.proposal import Read
from dnnlfuse.kernels.target import Target
from dnnlfuse.onednn.memory import aligned_bytes


def in_panels(
    weight: Value, target: Target, padded_channels: int = 0, evaluation: Array | None = None
) -> Read:
    """(panels, points, channels, filters of a panel). `evaluation` takes a kernel's taps to the points."""
    native, (filters, channels, *kernel) = target.native, weight.shape
    assert native and weight.constant
    taps = math.prod(kernel)
    points, padded_channels = taps if evaluation is None else len(evaluation), padded_channels or channels
    type = TensorType((math.ceil(filters / native.panel), points, padded_channels, native.panel))

    def pack(array: Array) -> Array:
        packed = aligned_bytes(type.nbytes).view(type.dtype).reshape(type.shape)
        arrays = packed, np.ascontiguousarray(array), evaluation
        sizes = (ctypes.c_int64 * 5)(filters, channels, padded_channels, taps, points)
        addresses = (ctypes.c_void_p * 3)(*(None if each is None else each.ctypes.data for each in arrays))
        native.function("pack_panels")(sizes, addresses, target.threads)
        return packed

    how = "panels", None if evaluation is None else evaluation.tobytes()
    return Read.plain(Value.holding(Constant.derived(type, how, pack, weight.constant)))
