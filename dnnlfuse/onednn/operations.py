"""One function for each oneDNN operation. Each returns an implementation without known faults, or None."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from dnnlfuse.onednn import abi
from dnnlfuse.onednn.attributes import Attributes, EltwisePostOp
from dnnlfuse.onednn.fault import Remedy
from dnnlfuse.onednn.faults import fault_in, faults_in
from dnnlfuse.onednn.handles import engine
from dnnlfuse.onednn.leak import within_limit
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.onednn.platform import loaded_platform
from dnnlfuse.onednn.primitive import Implementation
from dnnlfuse.onednn.problem import Problem, Sliding

Found = Implementation | None


def _find(problem: Problem, function: str, *arguments: Any, attributes: Attributes | None = None) -> Found:
    attributes, platform = attributes or Attributes(), loaded_platform()
    problem = problem._replace(post_ops=attributes.post_op_kinds, has_zero_point=attributes.has_zero_point)

    def remedies(candidate: Implementation) -> set[Remedy]:
        return {fault.remedy for fault in faults_in(problem, platform, candidate.name)}

    found = None if fault_in(problem, platform) else Implementation.find(function, *arguments, attributes)
    while found:
        if Remedy.LIMIT_COMPILATIONS in (needed := remedies(found)):
            found = within_limit(found, problem)
            needed = remedies(found) if found else needed
        if not found or Remedy.REFUSE in needed:
            return None
        if Remedy.NEXT_KERNEL not in needed:
            found.needs_signal_mask = Remedy.MASK_SIGNALS in needed
            return found
        found = found if found.advance() else None
    return None


def _forward(problem: Problem, *arguments: Any, attributes: Attributes | None = None) -> Found:
    function = f"{problem.operation}_forward"
    return _find(problem, function, engine(), abi.INFERENCE, *arguments, attributes=attributes)


def _dims(sliding: Sliding) -> list[Any]:
    gaps = [dilation - 1 for dilation in sliding.dilations]
    return [abi.Dims(*values) for values in (sliding.strides, gaps, sliding.pads_before, sliding.pads_after)]


def reorder(source: Descriptor, result: Descriptor, attributes: Attributes) -> Found:
    problem = Problem("reorder", source.spec, result.spec)
    return _find(problem, "reorder", source, engine(), result, engine(), attributes=attributes)


def concat(sources: Sequence[Descriptor], result: Descriptor, axis: int) -> Found:
    problem = Problem("concat", sources[0].spec, result.spec, sources=len(sources))
    addresses = (ctypes.c_void_p * len(sources))(*(source.address for source in sources))
    return _find(problem, "concat", engine(), result, len(sources), axis, addresses)


def binary(
    algorithm: str, left: Descriptor, right: Descriptor, result: Descriptor, attributes: Attributes
) -> Found:
    problem, code = (
        Problem("binary", left.spec, result.spec, right.spec, algorithm=algorithm),
        abi.ALGORITHMS[algorithm],
    )
    return _find(problem, "binary", engine(), code, left, right, result, attributes=attributes)


def convolution(
    source: Descriptor,
    weights: Descriptor,
    bias: Descriptor | None,
    result: Descriptor,
    attributes: Attributes,
    *,
    sliding: Sliding,
    transposed: bool = False,
) -> Found:
    operation = "deconvolution" if transposed else "convolution"
    problem, code = (
        Problem(operation, source.spec, result.spec, weights.spec, sliding),
        abi.ALGORITHMS[f"{operation}_direct"],
    )
    return _forward(problem, code, source, weights, bias, result, *_dims(sliding), attributes=attributes)


def inner_product(
    source: Descriptor,
    weights: Descriptor,
    bias: Descriptor | None,
    result: Descriptor,
    attributes: Attributes,
) -> Found:
    problem = Problem("inner_product", source.spec, result.spec, weights.spec)
    return _forward(problem, source, weights, bias, result, attributes=attributes)


def matmul(left: Descriptor, right: Descriptor, result: Descriptor, attributes: Attributes) -> Found:
    problem = Problem("matmul", left.spec, result.spec, right.spec)
    return _find(problem, "matmul", engine(), left, right, None, result, attributes=attributes)


def eltwise(function: EltwisePostOp, data: Descriptor) -> Found:
    problem = Problem("eltwise", data.spec, data.spec, algorithm=function.algorithm)
    return _forward(problem, abi.ALGORITHMS[function.algorithm], data, data, function.alpha, function.beta)


def prelu(data: Descriptor, slopes: Descriptor) -> Found:
    return _forward(Problem("prelu", data.spec, data.spec, slopes.spec), data, slopes, data)


def softmax(algorithm: str, data: Descriptor, axis: int) -> Found:
    problem = Problem("softmax", data.spec, data.spec, algorithm=algorithm)
    return _forward(problem, abi.ALGORITHMS[algorithm], data, data, axis)


def pooling(
    algorithm: str, source: Descriptor, result: Descriptor, sliding: Sliding, attributes: Attributes
) -> Found:
    problem = Problem("pooling", source.spec, result.spec, sliding=sliding, algorithm=algorithm)
    strides, *rest = _dims(sliding)
    window = strides, abi.Dims(*sliding.kernel), *rest
    return _forward(problem, abi.ALGORITHMS[algorithm], source, result, *window, attributes=attributes)


def batch_normalization(data: Descriptor, epsilon: float, with_relu: bool) -> Found:
    flags = abi.Normalization.GLOBAL_STATISTICS | abi.Normalization.SCALE | abi.Normalization.SHIFT
    if with_relu:
        flags |= abi.Normalization.FUSE_RELU
    return _forward(Problem("batch_normalization", data.spec, data.spec), data, data, epsilon, flags)


def layer_normalization(rows: Descriptor, epsilon: float, scaled: bool, shifted: bool) -> Found:
    flags = abi.Normalization.SCALE * scaled | abi.Normalization.SHIFT * shifted
    return _forward(Problem("layer_normalization", rows.spec, rows.spec), rows, rows, None, epsilon, flags)


def lrn(data: Descriptor, size: int, alpha: float, beta: float, bias: float) -> Found:
    code = abi.ALGORITHMS["lrn_across_channels"]
    return _forward(Problem("lrn", data.spec, data.spec), code, data, data, size, alpha, beta, bias)


def resampling(algorithm: str, source: Descriptor, result: Descriptor) -> Found:
    problem = Problem("resampling", source.spec, result.spec, algorithm=algorithm)
    return _forward(problem, abi.ALGORITHMS[algorithm], None, source, result)


def reduction(algorithm: str, source: Descriptor, result: Descriptor) -> Found:
    problem = Problem("reduction", source.spec, result.spec, algorithm=algorithm)
    return _find(problem, "reduction", engine(), abi.ALGORITHMS[algorithm], source, result, 0, 0)


def recurrent(cell: str, direction: str, tensors: Mapping[int, Descriptor]) -> Found:
    """`cell` is `lstm`, `gru`, `lbr_gru`, or a plain cell's eltwise algorithm. States may be left out."""
    arg, way = abi.Arg, abi.RNN_DIRECTIONS[direction]
    x, h, c, y, last_h, last_c = map(
        tensors.get, (arg.SRC, arg.SRC_1, arg.SRC_2, arg.DST, arg.DST_1, arg.DST_2)
    )
    weights, bias = (tensors[arg.WEIGHTS], tensors[arg.WEIGHTS_1]), tensors[arg.BIAS]
    problem = Problem("rnn", tensors[arg.SRC].spec, tensors[arg.DST].spec, weights[0].spec, algorithm=cell)

    def find(kind: str, *arguments: Any) -> Found:
        return _find(problem, f"{kind}_forward", engine(), abi.INFERENCE, *arguments)

    if cell == "lstm":
        return find(cell, way, x, h, c, *weights, None, None, bias, y, last_h, last_c, 0)
    if cell in ("gru", "lbr_gru"):
        return find(cell, way, x, h, *weights, bias, y, last_h, 0)
    return find("vanilla_rnn", abi.ALGORITHMS[cell], way, x, h, *weights, bias, y, last_h, 0, 0, 0)
