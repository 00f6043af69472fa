"""Which float results a plan that multiplies in bf16 also stores in bf16."""

from __future__ import annotations

from typing import Any

import numpy as np

from dnnlfuse.graph import Graph, Value
from dnnlfuse.graph.queries import is_int8, is_layer, traits_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import BFLOAT16


def stored_type(plan: PlanBuilder, value: Value) -> np.dtype[Any]:
    """For a C kernel's result: bf16 if only layers read it, since they would round it to that anyway."""
    is_narrow = plan.target.bf16 and value.dtype == FLOAT32 and not plan.target.any_size
    return BFLOAT16 if is_narrow and _only_layers_read(plan.graph, value) else value.dtype


def _only_layers_read(graph: Graph, value: Value) -> bool:
    return not graph.is_output(value) and all(
        _only_layers_read(graph, reader.output)
        if traits_of(reader).rearranges
        else is_layer(reader)
        and traits_of(reader).reads_bf16
        and not is_int8(reader)
        and value not in reader.inputs[1:]
        for reader in graph.readers(value)
    )
