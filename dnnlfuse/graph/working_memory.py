"""Memory that an operator needs beside its operands and results, where their sizes do not bound it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dnnlfuse.graph.operators.layers import conv_window, deconv_window, pool_window
from dnnlfuse.graph.values import FLOAT32, Shape, Value
from dnnlfuse.graph.window import Window


def working_bytes(op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> int:
    """A long stride keeps a result small, however wide the padding that it steps over."""
    shapes = [value.shape for value in inputs if value]
    match op, shapes:
        case "conv", [x, weight, *_]:
            return _padded_bytes(x, conv_window(x, weight, **attrs))
        case "max_pool" | "sum_pool" | "avg_pool", [x]:
            return _padded_bytes(x, pool_window(x, **attrs))
        case "deconv", [x, weight, *_]:
            return _bytes((x[0], weight[0], *deconv_window(x, weight, **attrs).span))
    return 0


def _padded_bytes(x: Shape, window: Window) -> int:
    return _bytes((*x[:2], *map(sum, zip(window.before, x[2:], window.reach, strict=True))))


def _bytes(shape: Iterable[int]) -> int:
    return math.prod(size or 1 for size in shape) * FLOAT32.itemsize
