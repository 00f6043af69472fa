"""Which float results a plan that multiplies in bf16 also stores in bf16."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dnnlfuse.graph import Graph, Node, Value
from dnnlfuse.graph.queries import is_int8, is_layer, traits_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import BFLOAT16

_IN_C = ("attention", "layer_norm", "rms_norm")


def stored_type(plan: PlanBuilder, value: Value) -> np.dtype[Any]:
    """For a C kernel's result: bf16 if only layers read it, since they would round it to that anyway."""

    def rounds_it(reader: Node) -> bool:
        return _multiplies_in_bf16(reader) or _is_a_narrow_residual_add(plan, reader)

    is_narrow = plan.target.bf16 and value.dtype == FLOAT32 and not plan.target.any_size
    return BFLOAT16 if is_narrow and _is_read_by(plan.graph, value, rounds_it) else value.dtype


def stays_narrow(plan: PlanBuilder, value: Value) -> bool:
    """For a bf16 layer's result: unless some reader would have to widen it."""

    def takes_it(reader: Node) -> bool:
        return traits_of(reader).reads_bf16 or (reader.op in _IN_C and bool(plan.target.microkernels))

    return value.dtype == FLOAT32 and _is_read_by(plan.graph, value, takes_it)


def _multiplies_in_bf16(reader: Node) -> bool:
    return is_layer(reader) and traits_of(reader).reads_bf16 and not is_int8(reader)


def _is_a_narrow_residual_add(plan: PlanBuilder, reader: Node) -> bool:
    """The layer adds into its result, which is stored in bf16."""
    if reader.op != "add" or reader.operands[0].type != reader.operands[1].type:
        return False
    writers = filter(None, map(plan.graph.producer, reader.operands))
    return any(map(_multiplies_in_bf16, writers)) and stays_narrow(plan, reader.output)


def _is_read_by(graph: Graph, value: Value, suits: Callable[[Node], bool]) -> bool:
    """By such nodes alone, looking through views."""
    return not graph.is_output(value) and all(
        all(_is_read_by(graph, view, suits) for view in reader.outputs)
        if reader.op in ("reshape", "transpose", "split", "slice")
        else suits(reader) and not (is_layer(reader) and value in reader.inputs[1:])
        for reader in graph.readers(value)
    )
