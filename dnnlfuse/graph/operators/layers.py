"""Convolution, pooling and matrix products. Data is (batch, channels, *spatial).

A layer's `precision` tells the kernels in what to multiply. It does not change what the layer means.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dnnlfuse.graph.broadcasting import broadcast_shapes
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Node
from dnnlfuse.graph.operators.slicing import pad
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape, operator, widened
from dnnlfuse.graph.traits import (
    Traits,
    always,
    broadcasts_within_samples,
    channels_of_first_operand,
    has_batch_of_rows,
    has_constant_parameters,
)
from dnnlfuse.graph.values import FLOAT32, Array, Shape, TensorType, Value
from dnnlfuse.graph.window import Pads, Window

_ENDLESS = 2**62


def _layer_traits(onednn: str, channel_axis: int, products: Callable[[Node], int], **others: Any) -> Traits:
    return Traits(
        parameters="weights",
        onednn=onednn,
        channel_axis=channel_axis,
        products=products,
        carries="anything",
        **others,
    )


def _bytes(shape: Iterable[int]) -> int:
    return math.prod(size or 1 for size in shape) * FLOAT32.itemsize


def _padded_bytes(x: Shape, window: Window) -> int:
    """A long stride keeps a result small, however wide the padding that it steps over."""
    return _bytes((*x[:2], *map(sum, zip(window.before, x[2:], window.reach, strict=True))))


def _products_over(image: Value, layer: Node) -> int:
    return image.shape[0] * math.prod(image.shape[2:]) * layer.operands[1].type.size


def _check_filters(x: TensorType, weight: TensorType, bias: TensorType | None, groups: int) -> None:
    if x.rank != weight.rank or x.rank < 3:
        raise ValueError(f"expected data of rank {weight.rank}, like its weight, with the batch axis first")
    filters, channels = weight.shape[:2]
    if groups < 1 or filters % groups:
        raise ValueError(f"{filters} filters do not divide into {groups} groups")
    if x.shape[1] != channels * groups:
        raise ValueError(f"expected {channels * groups} input channels, got {x.shape[1]}")
    expect_shape("bias", bias, [filters])


def _tap_matrices(weight: Array, tap: Shape, groups: int) -> Array:
    """For each group, the (filters, channels) that one position of the kernel multiplies by."""
    matrix = np.ascontiguousarray(np.moveaxis(weight, (0, 1), (-2, -1))[tap])
    return matrix.reshape(groups, len(weight) // groups, weight.shape[1])


def conv_window(
    x: Shape, weight: Shape, *, groups: int = 1, precision: str = "f32", **sliding: Any
) -> Window:
    return Window.over(x[2:], weight[2:], **sliding)


def _conv_type(
    x: TensorType, weight: TensorType, bias: TensorType | None = None, *, groups: int = 1, **sliding: Any
) -> TensorType:
    _check_filters(x, weight, bias, groups)
    return x.with_shape([x.shape[0], weight.shape[0], *conv_window(x.shape, weight.shape, **sliding).output])


_CONV = _layer_traits(
    "convolution",
    channel_axis=1,
    products=lambda node: _products_over(node.output, node),
    separable=has_constant_parameters,
    window=lambda node: conv_window(node.operands[0].shape, node.operands[1].shape, **node.attrs),
    working_bytes=lambda x, w, bias=None, **attrs: _padded_bytes(
        x.shape, conv_window(x.shape, w.shape, **attrs)
    ),
    reads_bf16=True,
)


@operator(_conv_type, _CONV)
def conv(x: Array, weight: Array, bias: Array | None = None, *, groups: int = 1, **sliding: Any) -> Array:
    """The weight is (filters, channels / groups, *kernel)."""
    x, weight = widened(x), widened(weight)
    window = conv_window(x.shape, weight.shape, **sliding)
    batch, (filters, channels), positions = len(x), weight.shape[:2], math.prod(window.output)
    total = np.zeros((batch, groups, filters // groups, positions), np.result_type(x, weight))
    for tap, seen in window.taps(window.padded(x)):
        matrices = _tap_matrices(weight, tap, groups)
        columns = seen.reshape(batch, groups, channels, positions)
        total += matrices * columns if channels == 1 else matrices @ columns
    result = total.reshape(batch, filters, *window.output)
    return result if bias is None else result + bias.reshape(-1, *[1] * len(window.output))


@composite
def causal_conv(
    build: Builder, x: Value, weight: Value, bias: Value | None, past: Value | None, *, dilation: int
) -> list[Value]:
    """Depthwise, along samples that follow `past` or zeros. Also gives the `past` of the next call."""
    expect_rank(3, x, weight)
    (batch, _, length), (channels, _, taps) = x.shape, weight.shape
    if dilation < 1 or taps < 1:
        raise ValueError("its dilation and the size of its kernel must be positive")
    history = (taps - 1) * dilation
    expect_shape("weight", weight.type, (channels, 1, taps))
    expect_shape("input", x.type, (batch, channels, length))
    if past:
        expect_shape("past state", past.type, (*past.shape[:1], channels, history))
    unpadded = ((0, 0), (0, 0))
    samples = build("concat", past, x, axis=2) if past else build("pad", x, pads=(*unpadded, (history, 0)))
    # One more sample, so that a window fits even where `x` is empty.
    lengthened = build("pad", samples, pads=(*unpadded, (0, 1)))
    result = build("conv", lengthened, weight, bias, groups=int(channels), dilations=(dilation,))
    return [
        build("slice", result, axes=(2,), bounds=((0, length, 1),)),
        build("slice", samples, axes=(2,), bounds=((length, length + history, 1),)),
    ]


def deconv_window(
    x: Shape, weight: Shape, *, groups: int = 1, pads: Pads = (), precision: str = "f32", **sliding: Any
) -> Window:
    """Over the result: the window of the convolution whose transpose this is. Padding may be negative."""
    steps = Window.over((_ENDLESS,) * len(x[2:]), weight[2:], **sliding)
    before, after = zip(*(pads or [(0, 0)] * len(x[2:])), strict=True)
    return replace(steps, before=before, after=after, output=x[2:])


def _deconv_type(
    x: TensorType, weight: TensorType, bias: TensorType | None = None, *, groups: int = 1, **sliding: Any
) -> TensorType:
    _check_filters(x, weight, bias, groups)
    size = deconv_window(x.shape, weight.shape, **sliding).inner_span
    if any(side < 1 for side in size):
        raise ValueError("its padding leaves no result")
    return x.with_shape([x.shape[0], weight.shape[0], *size])


def _deconv_bytes(x: TensorType, weight: TensorType, bias: TensorType | None = None, **attrs: Any) -> int:
    return _bytes((x.shape[0], weight.shape[0], *deconv_window(x.shape, weight.shape, **attrs).span))


_DECONV = _layer_traits(
    "deconvolution",
    channel_axis=1,
    products=lambda node: _products_over(node.operands[0], node),
    separable=has_constant_parameters,
    window=lambda node: deconv_window(node.operands[0].shape, node.operands[1].shape, **node.attrs),
    working_bytes=_deconv_bytes,
)


@operator(_deconv_type, _DECONV)
def deconv(x: Array, weight: Array, bias: Array | None = None, *, groups: int = 1, **sliding: Any) -> Array:
    """The weight is (filters, channels / groups, *kernel), as for `conv`. Padding is cut from the result."""
    x, weight = widened(x), widened(weight)
    window = deconv_window(x.shape, weight.shape, **sliding)
    batch, (filters, channels) = len(x), weight.shape[:2]
    if 0 in window.output:  # There is nothing to spread, and the span may be negative.
        result = np.zeros((batch, filters, *window.inner_span), np.result_type(x, weight))
    else:
        total = np.zeros((batch, filters, *window.span), np.result_type(x, weight))
        columns = x.reshape(batch, groups, channels, math.prod(window.output))
        for tap, reached in window.taps(total):
            reached += (_tap_matrices(weight, tap, groups) @ columns).reshape(reached.shape)
        result = pad(total, pads=[(0, 0), (0, 0), *((-before, -after) for before, after in window.pads)])
    return result if bias is None else result + bias.reshape(-1, *[1] * len(window.output))


@composite
def deconv_to_size(
    build: Builder, x: Value, weight: Value, bias: Value | None = None, *, size: Shape, **geometry: Any
) -> Value:
    """The excess over `size` is cut from both ends, and an odd element from the front."""
    span = deconv_window(x.shape, weight.shape, **geometry).span
    excess = [full - wanted for full, wanted in zip(span, size, strict=True)]
    if min(excess) < 0:
        raise ValueError(f"its target shape {tuple(size)} is larger than the full result, {span}")
    return build(
        "deconv", x, weight, bias, pads=tuple((cut - cut // 2, cut // 2) for cut in excess), **geometry
    )


@composite
def deconv_centred(
    build: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    size: Shape,
    extra: Shape,
    upper: bool,
    **geometry: Any,
) -> Value:
    """The full result grows by `extra`, and is then cut from both ends to `size`, or else to stride times
    the input's. An odd element goes from the front, or with `upper` from the back.
    """
    window = deconv_window(x.shape, weight.shape, **geometry)
    rank = len(window.span)
    size = size[-rank:] or tuple(old * step for old, step in zip(x.shape[2:], window.strides, strict=True))
    pads = []
    for full, more, wanted in zip(window.span, extra or (0,) * rank, size, strict=True):
        excess = max(full + more - wanted, 0)
        before = excess // 2 if upper else excess - excess // 2
        pads.append((before, full - wanted - before))
    return build("deconv", x, weight, bias, pads=tuple(pads), **geometry)


@composite
def filters_first(build: Builder, weight: Value, *, groups: int) -> Value:
    """A transposed convolution's weight, from the (channels, filters / groups, *kernel) that files hold."""
    channels, filters, *kernel = weight.shape
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels do not divide into {groups} groups")
    grouped = build("reshape", weight, shape=(groups, channels // groups, filters, math.prod(kernel)))
    swapped = build("transpose", grouped, axes=(0, 2, 1, 3))
    return build("reshape", swapped, shape=(groups * filters, channels // groups, *kernel))


def _matmul_type(left: TensorType, right: TensorType) -> TensorType:
    if min(left.rank, right.rank) < 2 or left.shape[-1] != right.shape[-2]:
        raise ValueError("expected matrices, the first with as many columns as the second has rows")
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return TensorType((*batch, left.shape[-2], right.shape[-1]), np.result_type(left.dtype, right.dtype))


_MATMUL = Traits(
    separable=lambda node: (
        (has_constant_parameters(node) and node.operands[1].rank == 2)
        or (node.output.rank > 2 and broadcasts_within_samples(node))
    ),
    products=lambda node: node.output.type.size * node.operands[0].shape[-1],
    onednn="matmul",
    carries="anything",
)


@operator(_matmul_type, _MATMUL)
def matmul(left: Array, right: Array) -> Array:
    """Of the last two axes. The axes before them broadcast."""
    return np.asarray(widened(left) @ widened(right))


def _fc_type(
    x: TensorType, weight: TensorType, bias: TensorType | None = None, *, precision: str = "f32"
) -> TensorType:
    if weight.rank != 2 or not x.rank:
        raise ValueError("expected a weight of rank 2, and data of rank 1 or more")
    if x.shape[-1] != weight.shape[1]:
        raise ValueError(f"expected {weight.shape[1]} input features, got {x.shape[-1]}")
    expect_shape("bias", bias, weight.shape[:1])
    return x.with_shape([*x.shape[:-1], weight.shape[0]])


_FC = _layer_traits(
    "inner_product",
    channel_axis=-1,
    products=lambda node: math.prod(node.operands[0].shape[:-1]) * node.operands[1].type.size,
    separable=has_batch_of_rows,
    reads_bf16=True,
)


@operator(_fc_type, _FC)
def fc(x: Array, weight: Array, bias: Array | None = None, *, precision: str = "f32") -> Array:
    """A fully connected layer on the last axis. The weight is (units, features)."""
    product: Array = widened(x) @ widened(weight).T
    return product if bias is None else product + bias


def pool_window(x: Shape, *, kernel: Shape | None = None, count_pads: bool = False, **sliding: Any) -> Window:
    return Window.over(x[2:], kernel, **sliding)


def _pool_type(x: TensorType, **attrs: Any) -> TensorType:
    return x.with_shape([*x.shape[:2], *pool_window(x.shape, **attrs).output])


def _pooled(combine: np.ufunc, window: Window, padded: Array) -> Array:
    if padded.shape[2:] == window.kernel:
        return np.asarray(combine.reduce(padded, axis=tuple(range(2, padded.ndim)), keepdims=True))
    return functools.reduce(combine, (seen for _, seen in window.taps(padded)))


_POOLING = Traits(
    separable=always,
    window=lambda node: pool_window(node.operands[0].shape, **node.attrs),
    working_bytes=lambda x, **attrs: _padded_bytes(x.shape, pool_window(x.shape, **attrs)),
    homogeneous_in=channels_of_first_operand,
)


@operator(_pool_type, replace(_POOLING, onednn="pooling", carries="quantize", reads_bf16=True, codes="kept"))
def max_pool(x: Array, **attrs: Any) -> Array:
    window = pool_window(x.shape, **attrs)
    lowest: Any = np.finfo(x.dtype).min if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return _pooled(np.maximum, window, window.padded(x, lowest))


@operator(_pool_type, _POOLING)
def sum_pool(x: Array, **attrs: Any) -> Array:
    window = pool_window(x.shape, **attrs)
    return _pooled(np.add, window, window.padded(widened(x)))


def _avg_pool_type(x: TensorType, **attrs: Any) -> TensorType:
    window = pool_window(x.shape, **attrs)
    if attrs.get("count_pads") and any(window.overhang) and max(window.dilations) > 1:
        # ONNX's own tests count the overhang here, and ONNX Runtime does not.
        raise NotImplementedError(
            "runtimes disagree on the divisor of a dilated window that overhangs the padding"
        )
    return _pool_type(x, **attrs)


@operator(
    _avg_pool_type, replace(_POOLING, onednn="pooling", carries="quantize", reads_bf16=True, codes="rescaled")
)
def avg_pool(x: Array, *, count_pads: bool = False, **attrs: Any) -> Array:
    """The overhang of a rounded-up window never counts towards the divisor."""
    window = pool_window(x.shape, **attrs)
    counted = window.padded(np.ones((1, 1, *x.shape[2:]), np.float32))
    if count_pads:
        ends = (size - extra for size, extra in zip(counted.shape[2:], window.overhang, strict=True))
        counted[0, 0][tuple(map(slice, ends))] = 1
    counts = np.maximum(_pooled(np.add, window, counted), 1)  # A window beyond the data gives 0.
    return np.asarray(sum_pool(x, **attrs) / counts)


@composite
def signed_root(build: Builder, x: Value, *, degree: int) -> Value:
    """Of a negative number too, if the degree is odd."""
    if degree % 2 == 0:
        return build("pow_scalar", x, scalar=1 / degree)
    above, below = (
        build("pow_scalar", build("relu", part), scalar=1 / degree) for part in (x, build("negative", x))
    )
    return build("sub", above, below)
