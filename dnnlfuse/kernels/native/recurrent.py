"""Small LSTMs and GRUs on our own kernel: see recurrent.c."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dnnlfuse.graph import Array, Constant, Value
from dnnlfuse.graph.operators.recurrent import GATES
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.coded import packed_weights
from dnnlfuse.native.library import Microkernel
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import NativeProposal, Read, Scratch
from dnnlfuse.plan.steps import Tensor
from dnnlfuse.selectors import Chain


def recurrent(plan: PlanBuilder, chain: Chain, kernel: Microkernel) -> NativeProposal | None:
    node, (x, *parameters), tile = chain.head, chain.head.operands[:5], kernel.tile
    is_right = node.attrs["cell"] in ("lstm", "gru") and all(value.constant for value in parameters)
    if node.optional(7) or not (is_right and costs.recurrent_is_faster(node)):
        return None
    (steps, batch, features), (directions, _, units) = x.shape, parameters[1].shape
    gates, padded = GATES[node.attrs["cell"]], units + -units % tile.channels
    width = gates * padded + -(gates * padded) % tile.panel
    input_weight, hidden_weight, input_bias, hidden_bias = (
        _by_vector(each, gates, padded, width) for each in parameters
    )
    states = {value: Tensor.fresh(Layout.plain(value.type)) for value in node.outputs[1:]}
    last_hidden, last_memory = (*states.values(), None, None)[:2]
    hidden, memory = (value and Read.plain(value) for value in (node.optional(5), node.optional(6)))
    scratch_floats = 2 * tile.rows * (padded + width)
    (input_panels, input_coding), (hidden_panels, hidden_coding) = (
        packed_weights(each, plan.target) for each in (input_weight, hidden_weight)
    )
    fields = {
        "steps": steps,
        "batch": batch,
        "features": features,
        "units": units,
        "gates": gates,
        "directions": directions,
        "reverses": node.attrs["direction"] == "reverse",
        "padded": padded,
        "scratch_floats": scratch_floats,
        "last_hidden": last_hidden,
        "last_memory": last_memory,
        "scratch": Scratch(plan.target.threads * scratch_floats * FLOAT32.itemsize),
        "x": Read.plain(x),
        "hidden": hidden,
        "memory": memory,
        "input_weights": input_panels,
        "input_coding": input_coding,
        "hidden_weights": hidden_panels,
        "hidden_coding": hidden_coding,
        "input_bias": Read.plain(input_bias),
        "hidden_bias": Read.plain(hidden_bias),
    }
    return NativeProposal(kernel, fields, Layout.plain(node.output.type), further_results=states)


def _by_vector(parameter: Value, gates: int, padded: int, width: int) -> Value:
    """Each gate's rows fill `padded`, and each direction's `width`."""
    assert parameter.constant

    def spread(constant: Constant) -> Constant:
        directions, rows, *inputs = constant.type.shape
        type = constant.type.with_shape((directions * width, *inputs))

        def compute(array: Array) -> Array:
            wide = np.zeros((directions, width, *inputs), type.dtype)
            wide[:, np.add.outer(np.arange(gates) * padded, np.arange(rows // gates)).ravel()] = array
            return wide.reshape(type.shape)

        return Constant.derived(type, ("gates", gates, padded), compute, constant)

    if (kept := parameter.blocks) and len(kept.row_shape) == 1:
        codes, scales, zero_points = map(spread, kept.parts)
        return Value.holding(
            Constant.in_blocks(replace(kept, codes=codes, scales=scales, zero_points=zero_points))
        )
    return Value.holding(spread(parameter.constant))
