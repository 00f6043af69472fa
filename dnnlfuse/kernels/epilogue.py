"""What a kernel does to its head's result before it stores it: a chain's links, in a form for any engine."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dnnlfuse.graph import Node, Value
from dnnlfuse.graph.affine import Affine, as_affine
from dnnlfuse.graph.broadcasting import lies_along
from dnnlfuse.graph.eltwise import ELTWISE, Stage
from dnnlfuse.graph.queries import channel_axis, weight_storage
from dnnlfuse.plan.proposal import Read
from dnnlfuse.plan.steps import FixedQuantization, Quantization
from dnnlfuse.selectors import Chain
from dnnlfuse.sizes import alike


class Sum(NamedTuple):
    """Adds scale * (addend - zero_point). The addend has the result's shape, and may be read as codes."""

    addend: Value
    scale: float = 1.0
    zero_point: int = 0


class Binary(NamedTuple):
    op: str
    operand: Value


class Prelu(NamedTuple):
    slopes: Value


PostOp = Stage | Sum | Binary | Prelu


@dataclass(frozen=True)
class Epilogue:
    post_ops: tuple[PostOp, ...]
    names: tuple[str, ...]
    """Of the links, for `explain`."""
    dtype: np.dtype[Any]
    """Of the result. An integer saturates."""
    gain: float = 1.0
    offset: float = 0.0
    """After the post-ops, x * gain + offset gives the result's codes."""

    @classmethod
    def of(cls, chain: Chain, sums: Mapping[Node, Sum] = {}, leading: Sequence[Stage] = ()) -> Epilogue:
        """`sums` are the adds that are not to be binary post-ops."""
        names = tuple("sum" if link in sums else link.op for link in chain.links)
        post_ops, codes = list[PostOp](leading), None
        for value, link in chain.flow():
            if link.op == "quantize":
                codes = Quantization.of(link).fixed
            else:
                post_ops += [sums[link]] if link in sums else post_ops_of(link, value)
        epilogue = cls(tuple(post_ops), names, chain.output.dtype)
        return replace(epilogue, gain=1 / codes.scale, offset=codes.zero_point) if codes else epilogue

    def with_quantization_folded(self) -> Epilogue:
        """The gain and the offset become a post-op, as early as they can, where `fold_scales` may take them.

        A clamp that saturation repeats is dropped.
        """
        if self.dtype.kind == "f":
            return self
        before, after, gain, offset = list(self.post_ops), [], self.gain, self.offset
        while before and (moved := _moved_past(before[-1], gain, offset)):
            before.pop()
            after.append(moved)
        limits = np.iinfo(self.dtype)
        match after:
            case [Stage("clip", low, high), *_] if low < limits.min + 0.5 and high > limits.max - 0.5:
                del after[0]
        match before:
            case [*_, Stage("linear", first_gain, first_offset)]:
                before.pop()
                gain, offset = first_gain * gain, first_offset * gain + offset
        if not (math.isclose(gain, 1, rel_tol=1e-9) and abs(offset) < 1e-6):
            before.append(Stage("linear", gain, offset))
        return Epilogue((*before, *reversed(after)), self.names, self.dtype)


def between_affines(post_ops: Sequence[PostOp], layer: Node) -> tuple[Affine, list[PostOp], Affine]:
    """Takes from both ends what only scales and shifts the layer's channels."""
    leading, middle, trailing = Affine(), list(post_ops), Affine()
    while middle and (step := _as_affine(middle[0], layer)):
        leading, middle = leading.then(step), middle[1:]
    while middle and (step := _as_affine(middle[-1], layer)):
        trailing, middle = step.then(trailing), middle[:-1]
    return leading, middle, trailing


def _as_affine(post_op: PostOp, layer: Node) -> Affine | None:
    match post_op:
        case Stage("linear", gain, offset):
            return Affine(gain, offset)
        case Binary("mul" | "add" as op, vector) if vector.constant:
            if lies_along(vector.shape, layer.output.shape, channel_axis(layer)):
                numbers = vector.array().astype(np.float64).ravel()
                return Affine(scale=numbers) if op == "mul" else Affine(shift=numbers)
    return None


def bounds_of(post_op: PostOp | None) -> tuple[float, float] | None:
    """If it only clamps."""
    match post_op:
        case Stage("clip", low, high):
            return low, high
        case Stage("relu", 0):
            return 0, math.inf
    return None


def full_size_adds(chain: Chain) -> Iterator[tuple[Node, Value]]:
    """The links that can be sums, each with its addend."""
    for value, link in chain.flow():
        if link.op == "add" and alike((addend := link.other_operand(value)).shape, value.shape):
            yield link, addend


def dequantizing(codes: FixedQuantization) -> Stage:
    return Stage("linear", codes.scale, -codes.scale * codes.zero_point)


def fold_scales(
    layer: Node, source: FixedQuantization, epilogue: Epilogue, with_zero_point: bool
) -> tuple[Affine, Epilogue]:
    """From an int8 layer's sums to its values, with any first linear post-ops; and what is left to do.

    `with_zero_point` says that the sums are of the codes themselves, and not of their distance from it.
    """
    storage, bias = weight_storage(layer), layer.optional(2)
    scales = storage.scales.astype(np.float64) * source.scale
    shift = bias.array().astype(np.float64) if bias else np.zeros_like(scales)
    if with_zero_point and source.zero_point:
        shift -= source.zero_point * scales * storage.codes.array().reshape(len(scales), -1).sum(axis=1)
    total, rest = Affine(scales, shift), epilogue.post_ops
    while rest and (step := _as_affine(rest[0], layer)):
        total, rest = total.then(step), rest[1:]
    return total, replace(epilogue, post_ops=rest)


def post_ops_of(link: Node, value: Value) -> Sequence[PostOp]:
    """What `link` does to its operand `value`."""
    if link.op in ELTWISE:
        return ELTWISE[link.op].stages(link.attrs)
    if link.op == "prelu":
        return [Prelu(link.operands[1])]
    if link.op == "batch_norm":
        axis = link.attrs["axis"] % value.rank
        affine, shape = as_affine(link, value, axis), (-1,) + (1,) * (value.rank - 1 - axis)
        assert affine is not None
        vectors = {"mul": affine.scale, "add": affine.shift}
        return [Binary(op, Read.numbers(np.reshape(vector, shape)).value) for op, vector in vectors.items()]
    if link.op == "sub" and link.inputs[0] is not value:
        return [Stage("linear", -1.0), Binary("add", link.operands[0])]
    return [Binary(link.op, link.other_operand(value))]


def _moved_past(post_op: PostOp, gain: float, offset: float) -> PostOp | None:
    """What must follow x * gain + offset to give the same as `post_op` before it, if anything does."""
    match post_op:
        case Sum():
            return post_op._replace(scale=post_op.scale * gain)
        case Stage("relu", 0):
            return Stage("clip", offset, math.inf)
        case Stage("relu") if offset == 0:
            return post_op
        case Stage("clip", low, high):
            return Stage("clip", low * gain + offset, high * gain + offset)
    return None
