"""Running a node on its NumPy reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dnnlfuse.graph import Array, Node
from dnnlfuse.graph.builder import blaming
from dnnlfuse.graph.registry import primitive
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.steps import NumpyCall, Step, Tensor, precision_of


def evaluate(node: Node, inputs: Sequence[Array | None], attrs: Mapping[str, Any]) -> Sequence[Array]:
    """The results may be views of the inputs, and wider than the node's types."""
    try:
        with np.errstate(all="ignore"):
            return primitive(node.op).run(inputs, attrs)[: len(node.outputs)]
    except Exception:
        with blaming(node.origins, node.inputs):  # Only now, since every call would pay for entering it.
            raise


def reference_step(node: Node) -> Step:
    return Step(node.op, "numpy", "numpy", precision_of(node.output.dtype), node.origins)


def add_reference(plan: PlanBuilder, node: Node) -> None:
    inputs = [value and plan.read_strided(value) for value in node.inputs]
    outputs = [Tensor.fresh(Layout.plain(value.type)) for value in node.outputs]

    def run(attrs: Mapping[str, Any], *arrays: Array) -> None:
        count = len(node.inputs)
        for target, result in zip(arrays[count:], evaluate(node, arrays[:count], attrs), strict=True):
            np.copyto(target, result, casting="unsafe")

    plan.steps.append(replace(reference_step(node), call=NumpyCall(run, (*inputs, *outputs), node.attrs)))
    for value, tensor in zip(node.outputs, outputs, strict=True):
        plan.place(value, tensor)
