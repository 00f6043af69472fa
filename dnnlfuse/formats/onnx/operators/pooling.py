"""Pooling, and undoing it."""

from __future__ import annotations

from typing import Any

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.products import sliding
from dnnlfuse.formats.onnx.operators.registry import translates
from dnnlfuse.graph import Builder, Value


def pooling_window(attrs: Attributes, counts_all: bool = False) -> dict[str, Any]:
    round_up = "within_data" if attrs.flag("ceil_mode") else False
    window = {"kernel": attrs.integers("kernel_shape"), "round_up": round_up, **sliding(attrs)}
    # ONNX Runtime rounds a negative number of steps towards zero, and deployed models rely on that.
    if not round_up and max(window["strides"], default=1) > 1 and not isinstance(window["pads"], str):
        window["short_data"] = "padded" if counts_all else "overhung"
    return window


@translates("MaxPool")
def max_pool(build: Builder, attrs: Attributes, x: Value) -> list[Value]:
    window, column_major = pooling_window(attrs), attrs.flag("storage_order")
    results = [build("max_pool", x, **window)]
    if attrs.outputs > 1:
        results.append(build("max_pool_positions", x, column_major=column_major, **window))
    return results


@translates("MaxUnpool")
def max_unpool(
    build: Builder, attrs: Attributes, x: Value, positions: Value, shape: Value | None = None
) -> Value:
    return build("max_unpool", x, positions, shape, kernel=attrs.integers("kernel_shape"), **sliding(attrs))


@translates("AveragePool")
def average_pool(build: Builder, attrs: Attributes, x: Value) -> Value:
    counts = attrs.flag("count_include_pad")
    return build("avg_pool", x, count_pads=counts, **pooling_window(attrs, counts and attrs.opset < 19))


@translates("LpPool")
def lp_pool(build: Builder, attrs: Attributes, x: Value) -> Value:
    return _norm_of_windows(build, attrs, x, pooling_window(attrs))


@translates("GlobalMaxPool")
def global_max_pool(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("max_pool", x)


@translates("GlobalAveragePool")
def global_average_pool(build: Builder, attrs: Attributes, x: Value) -> Value:
    return build("avg_pool", x)


@translates("GlobalLpPool")
def global_lp_pool(build: Builder, attrs: Attributes, x: Value) -> Value:
    return _norm_of_windows(build, attrs, x, {})


def _norm_of_windows(build: Builder, attrs: Attributes, x: Value, window: dict[str, Any]) -> Value:
    if (power := attrs.number("p", 2)) <= 0:
        raise ValueError(f"p={power} is not positive")
    total = build("sum_pool", build("pow_scalar", build("abs", build("widen", x)), scalar=power), **window)
    return build("cast_like", build("pow_scalar", total, scalar=1 / power), x)
