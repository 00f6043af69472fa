"""Small LSTMs and GRUs on our own kernel: see recurrent.c."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph import Array, Constant, TensorType, Value
from dnnlfuse.graph.operators.recurrent import GATES
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.kernels.native import costs
from dnnlfuse.kernels.native.panels import in_panels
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
        "input_weights": in_panels(input_weight, plan.target),
        "hidden_weights": in_panels(hidden_weight, plan.target),
        "input_bias": Read.plain(input_bias),
        "hidden_bias": Read.plain(hidden_bias),
    }
    return NativeProposal(kernel, fields, Layout.plain(node.output.type), further_results=states)


def _by_vector(parameter: Value, gates: int, padded: int, width: int) -> Value:
    """Each gate's rows fill `padded`, and each direction's `width`."""
    assert parameter.constant
    directions, rows, *inputs = parameter.shape
    type = TensorType((directions * width, *inputs))

    def spread(array: Array) -> Array:
        wide = np.zeros((directions, width, *inputs), FLOAT32)
        wide[:, np.add.outer(np.arange(gates) * padded, np.arange(rows // gates)).ravel()] = array
        return wide.reshape(type.shape)

    return Value.holding(Constant.derived(type, ("gates", gates, padded), spread, parameter.constant))
