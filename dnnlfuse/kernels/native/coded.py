"""Weights in blocks, as our C kernels read them: see coded.h."""

from __future__ import annotations

import math

import numpy as np

from dnnlfuse.graph import Array, Constant, TensorType, Value
from dnnlfuse.graph.operators.quantized import UINT8
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.native.panels import in_panels
from dnnlfuse.native.structs import Fields
from dnnlfuse.onednn.memory import aligned_bytes
from dnnlfuse.plan.proposal import Read
from dnnlfuse.target import Target

_WORD = 4  # Bytes.


def stays_coded(weight: Value) -> bool:
    """Whether our kernels can multiply by its blocks. Each must start at a word."""
    if not (kept := weight.blocks):
        return False
    count, size = kept.codes.type.shape[-2:]
    return kept.zero_points.type.dtype == UINT8 and (count == 1 or size % _WORD == 0)


def packed_weights(weight: Value, target: Target) -> tuple[Read, Fields | None]:
    """The panels, and their `Coding` unless they are of floats."""
    kept, panel = weight.blocks, target.microkernels["pack_panels"].tile.panel
    if not (kept and stays_coded(weight) and kept.codes.type.rank == 3):
        return in_panels(weight, target), None
    filters, count, size = kept.codes.type.shape
    words, panels = math.ceil(size / _WORD), math.ceil(filters / panel)
    block_bytes = panel * (FLOAT32.itemsize + 1 + words * _WORD)
    type = TensorType((panels, count, block_bytes), UINT8)

    def by_panel(array: Array) -> Array:
        """From (filters, blocks, n) to bytes of (panels, blocks, n, filters of a panel)."""
        whole = np.pad(array, [(0, -filters % panel), (0, 0), (0, 0)]).reshape(panels, panel, count, -1)
        return np.ascontiguousarray(np.moveaxis(whole, 1, -1)).view(UINT8).reshape(panels, count, -1)

    def pack(codes: Array, scales: Array, zero_points: Array) -> Array:
        in_words = np.ascontiguousarray(np.pad(codes, [(0, 0), (0, 0), (0, -size % _WORD)])).view(np.uint32)
        parts = list(map(by_panel, (scales[..., None], zero_points[..., None], in_words)))
        return np.concatenate(parts, axis=2, out=aligned_bytes(type.nbytes).reshape(type.shape))

    coding = {
        "bits": kept.bits,
        "block_length": words * _WORD * 8 // kept.bits,
        "block_bytes": block_bytes,
        "panel_bytes": count * block_bytes,
    }
    return Read.plain(Value.holding(Constant.derived(type, "coded panels", pack, *kept.parts))), coding
