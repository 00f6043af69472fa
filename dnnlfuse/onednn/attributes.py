"""What a primitive carries besides its operation: post-ops, scales and zero points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dnnlfuse.onednn import abi
from dnnlfuse.onednn.handles import Handle
from dnnlfuse.onednn.library import call
from dnnlfuse.onednn.memory import Descriptor


@dataclass(frozen=True)
class EltwisePostOp:
    kind = "eltwise"
    algorithm: str
    alpha: float = 0.0
    beta: float = 0.0


@dataclass(frozen=True)
class SumPostOp:
    """Adds `scale * (destination - zero_point)`, read before the destination is overwritten."""

    kind = "sum"
    scale: float = 1.0
    zero_point: int = 0


@dataclass(frozen=True)
class BinaryPostOp:
    kind = "binary"
    algorithm: str
    operand: Descriptor


@dataclass(frozen=True)
class PreluPostOp:
    kind = "prelu"
    mask: int


PostOp = EltwisePostOp | SumPostOp | BinaryPostOp | PreluPostOp


class _PostOps(Handle):
    kind = "post_ops"

    def __init__(self, post_ops: Sequence[PostOp]) -> None:
        super().__init__()
        self.create("post_ops_create")
        for post_op in post_ops:
            match post_op:
                case EltwisePostOp(algorithm, alpha, beta):
                    call("post_ops_append_eltwise", self, abi.ALGORITHMS[algorithm], alpha, beta)
                case SumPostOp(scale, zero_point):
                    call("post_ops_append_sum", self, scale, zero_point, 0)
                case BinaryPostOp(algorithm, operand):
                    call("post_ops_append_binary", self, abi.ALGORITHMS[algorithm], operand)
                case PreluPostOp(mask):
                    call("post_ops_append_prelu", self, mask)


class Attributes(Handle):
    """`masks` maps `Arg.SCALES + argument` or `Arg.ZERO_POINTS + argument` to its mask of axes."""

    kind = "primitive_attr"

    def __init__(self, post_ops: Sequence[PostOp] = (), masks: Mapping[int, int] | None = None) -> None:
        super().__init__()
        self.create("primitive_attr_create")
        self.has_zero_point = any(argument & abi.Arg.ZERO_POINTS for argument in masks or {})
        self.post_op_kinds = tuple(post_op.kind for post_op in post_ops)
        # With oneDNN's own scratchpad, a primitive is unsafe outside the thread that made it.
        call("primitive_attr_set_scratchpad_mode", self, abi.USER_SCRATCHPAD)
        if post_ops:
            call("primitive_attr_set_post_ops", self, _PostOps(post_ops))
        for argument, mask in (masks or {}).items():
            if argument & abi.Arg.SCALES:
                call("primitive_attr_set_scales_mask", self, argument - abi.Arg.SCALES, mask)
            else:
                call("primitive_attr_set_zero_points_mask", self, argument - abi.Arg.ZERO_POINTS, mask)
