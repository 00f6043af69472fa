"""One function for each oneDNN operation. Each returns its implementation, or None if there is none."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from dnnlfuse.onednn import abi
from dnnlfuse.onednn.attributes import Attributes, EltwisePostOp
from dnnlfuse.onednn.faults import is_faulty
from dnnlfuse.onednn.handles import engine
from dnnlfuse.onednn.leak import within_allowance
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.onednn.primitive import Implementation
from dnnlfuse.onednn.sliding import Sliding

Found = Implementation | None


def _forward(operation: str, *arguments: Any) -> Found:
    return Implementation.find(f"{operation}_forward", engine(), abi.INFERENCE, *arguments)


def reorder(source: Descriptor, result: Descriptor, attributes: Attributes) -> Found:
    return Implementation.find("reorder", source, engine(), result, engine(), attributes)


def concat(sources: Sequence[Descriptor], result: Descriptor, axis: int) -> Found:
    addresses = (ctypes.c_void_p * len(sources))(*(source.address for source in sources))
    return Implementation.find("concat", engine(), result, len(sources), axis, addresses, Attributes())


def binary(
    algorithm: str, left: Descriptor, right: Descriptor, result: Descriptor, attributes: Attributes
) -> Found:
    return Implementation.find("binary", engine(), abi.ALGORITHMS[algorithm], left, right, result, attributes)


def convolution(
    source: Descriptor,
    weights: Descriptor,
    bias: Descriptor | None,
    result: Descriptor,
    sliding: Sliding,
    attributes: Attributes,
    transposed: bool = False,
) -> Found:
    operation = "deconvolution" if transposed else "convolution"
    algorithm = abi.ALGORITHMS[f"{operation}_direct"]
    found = _forward(operation, algorithm, source, weights, bias, result, *sliding.dims(), attributes)
    while found := found and within_allowance(found, attributes.has_eltwise, may_switch=not transposed):
        if not is_faulty(found.name, weights, result, sliding, attributes):
            return found
        if not found.advance():
            break
    return None


def inner_product(
    source: Descriptor,
    weights: Descriptor,
    bias: Descriptor | None,
    result: Descriptor,
    attributes: Attributes,
) -> Found:
    return _forward("inner_product", source, weights, bias, result, attributes)


def matmul(left: Descriptor, right: Descriptor, result: Descriptor, attributes: Attributes) -> Found:
    return Implementation.find("matmul", engine(), left, right, None, result, attributes)


def eltwise(function: EltwisePostOp, data: Descriptor) -> Found:
    algorithm = abi.ALGORITHMS[function.algorithm]
    return _forward("eltwise", algorithm, data, data, function.alpha, function.beta, Attributes())


def prelu(data: Descriptor, slopes: Descriptor) -> Found:
    return _forward("prelu", data, slopes, data, Attributes())


def softmax(algorithm: str, data: Descriptor, axis: int) -> Found:
    return _forward("softmax", abi.ALGORITHMS[algorithm], data, data, axis, Attributes())


def pooling(
    algorithm: str,
    source: Descriptor,
    result: Descriptor,
    kernel: Sequence[int],
    sliding: Sliding,
    attributes: Attributes,
) -> Found:
    strides, *rest = sliding.dims()
    return _forward(
        "pooling", abi.ALGORITHMS[algorithm], source, result, strides, abi.Dims(*kernel), *rest, attributes
    )


def batch_normalization(data: Descriptor, epsilon: float, with_relu: bool) -> Found:
    flags = abi.Normalization.GLOBAL_STATISTICS | abi.Normalization.SCALE | abi.Normalization.SHIFT
    if with_relu:
        flags |= abi.Normalization.FUSE_RELU
    return _forward("batch_normalization", data, data, epsilon, flags, Attributes())


def layer_normalization(rows: Descriptor, epsilon: float, scaled: bool, shifted: bool) -> Found:
    flags = abi.Normalization.SCALE * scaled | abi.Normalization.SHIFT * shifted
    return _forward("layer_normalization", rows, rows, None, epsilon, flags, Attributes())


def lrn(data: Descriptor, size: int, alpha: float, beta: float, bias: float) -> Found:
    return _forward(
        "lrn", abi.ALGORITHMS["lrn_across_channels"], data, data, size, alpha, beta, bias, Attributes()
    )


def resampling(algorithm: str, source: Descriptor, result: Descriptor) -> Found:
    return _forward("resampling", abi.ALGORITHMS[algorithm], None, source, result, Attributes())


def reduction(algorithm: str, source: Descriptor, result: Descriptor) -> Found:
    return Implementation.find(
        "reduction", engine(), abi.ALGORITHMS[algorithm], source, result, 0, 0, Attributes()
    )


def recurrent(cell: str, direction: str, tensors: Mapping[int, Descriptor]) -> Found:
    """`cell` is `lstm`, `gru`, `lbr_gru`, or a plain cell's eltwise algorithm. States may be left out."""
    arg, way = abi.Arg, abi.RNN_DIRECTIONS[direction]
    x, h, c, y, last_h, last_c = map(
        tensors.get, (arg.SRC, arg.SRC_1, arg.SRC_2, arg.DST, arg.DST_1, arg.DST_2)
    )
    weights, bias = (tensors[arg.WEIGHTS], tensors[arg.WEIGHTS_1]), tensors[arg.BIAS]
    if cell == "lstm":
        return _forward(cell, way, x, h, c, *weights, None, None, bias, y, last_h, last_c, 0, Attributes())
    if cell in ("gru", "lbr_gru"):
        return _forward(cell, way, x, h, *weights, bias, y, last_h, 0, Attributes())
    return _forward(
        "vanilla_rnn", abi.ALGORITHMS[cell], way, x, h, *weights, bias, y, last_h, 0, 0, 0, Attributes()
    )
