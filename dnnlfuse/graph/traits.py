"""What an operator declares about itself, so that no pass, selector or quantizer lists operators by name.

Every default is the safe one. An operator that declares nothing runs alone and in float, on the whole batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from dnnlfuse.graph.graph import Node
from dnnlfuse.graph.values import Value
from dnnlfuse.graph.window import Window


def never(node: Node) -> bool:
    return False


def always(node: Node) -> bool:
    return True


def has_constant_parameters(node: Node) -> bool:
    return all(value.constant for value in node.operands[1:])


def spares_batch_axis(node: Node) -> bool:
    """For an operator that works along its `axis`."""
    return has_constant_parameters(node) and node.attrs["axis"] % node.output.rank != 0


def spares_batch_axes(node: Node) -> bool:
    """For an operator that works along its `axes`, or without them along all."""
    axes = node.attrs.get("axes") or [0]
    return has_constant_parameters(node) and all(axis % node.operands[0].rank for axis in axes)


def has_batch_of_rows(node: Node) -> bool:
    """For an operator that works along the last axis."""
    return has_constant_parameters(node) and node.output.rank > 1


def broadcasts_within_samples(node: Node) -> bool:
    rank = node.output.rank
    return all(
        value.rank < rank or value.shape[0] == 1 if value.constant else value.rank == rank
        for value in node.operands
    )


def no_operand(node: Node, axis: int) -> Sequence[Value]:
    return ()


def all_operands(node: Node, axis: int) -> Sequence[Value]:
    return node.operands if all(value.rank == node.output.rank for value in node.operands) else ()


def channels_of_first_operand(node: Node, axis: int) -> Sequence[Value]:
    return node.operands[:1] if axis == 1 or node.operands[0].rank == 2 else ()


@dataclass(frozen=True)
class Traits:
    parameters: Literal["weights", "indices", "lengths", "taps"] | None = None
    """What the operands after the first are."""
    broadcasts: bool = False
    """The operands broadcast against each other."""
    reads_types: bool = False
    """It looks at its operands' types, and not at their elements."""
    keeps_shape: bool = False
    """The result has the shape of the first operand, whatever the others are."""
    rearranges: bool = False
    """The result holds all elements of the first operand, unchanged."""
    is_random: bool = False
    """Two runs of it differ, so it must run exactly once in each call."""
    separable: Callable[[Node], bool] = never
    """Whether no sample along axis 0 affects another. A batch can then run in slices."""
    pixelwise: Callable[[Node], bool] = never
    """Whether no pixel affects another. Those that a later stride discards are then not computed."""
    window: Callable[[Node], Window] | None = None
    working_bytes: Callable[..., int] | None = None
    """Memory that the sizes of its operands and results do not bound. It takes what the type rule takes."""
    products: Callable[[Node], int] | None = None
    """How many multiplications it takes, if it sums products. Such operators take a model's time."""
    channel_axis: int | None = None
    """Makes it a layer: it takes (data, weight, bias), and the bias lies along this axis of the result."""

    onednn: str = ""
    """The oneDNN operation that a chain with this head is checked as, against the table of faults."""
    carries: Literal["anything", "relu", "quantize"] | None = None
    """The links that it takes as the head of a chain."""
    link: Literal["eltwise", "binary", "batch_norm", "quantize"] | None = None
    """How it joins the chain before it. MXNet's switches go by these kinds."""

    reads_bf16: bool = False
    """It can take its data in bf16, so a result that it reads need not be widened."""
    codes: Literal["kept", "rescaled"] | None = None
    """What it does with int8 codes. It keeps them if its results are some of its operands' values, so that
    one scale serves both. It rescales them if it loses little by reading codes and writing others.
    """
    homogeneous_in: Callable[[Node, int], Sequence[Value]] = no_operand
    """The operands x for which f(s x) = s f(x), with a positive s for each index of an axis."""


REARRANGEMENT = Traits(rearranges=True, codes="kept")
SELECTION = Traits(codes="kept")
