"""One recurrent layer."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dnnlfuse.graph import Node, Value
from dnnlfuse.graph.operators.recurrent import GATES
from dnnlfuse.onednn import operations
from dnnlfuse.onednn.abi import Arg
from dnnlfuse.onednn.memory import Descriptor
from dnnlfuse.onednn.problem import TensorSpec
from dnnlfuse.plan.builder import PlanBuilder
from dnnlfuse.plan.layout import Layout
from dnnlfuse.plan.proposal import Pack, Proposal, Read
from dnnlfuse.selectors import Chain

_CELLS = {
    "relu": "eltwise_relu",
    "tanh": "eltwise_tanh",
    "lstm": "lstm",
    "gru": "lbr_gru",
    "gru_reset_first": "gru",
}


def recurrent(plan: PlanBuilder, chain: Chain) -> Iterator[Proposal]:
    node = chain.head
    x, input_weight, hidden_weight, *biases = node.operands[:5]
    if node.optional(7) or not all(bias.constant for bias in biases):  # oneDNN takes no sequence lengths.
        return
    cell, state_shape = node.attrs["cell"], (len(biases[0].array()), x.shape[1], hidden_weight.shape[2])
    state = Layout.plain(x.type.with_shape(state_shape)).with_rank(4).descriptor
    packs = {
        Arg.WEIGHTS: _by_gate(input_weight, GATES[cell]),
        Arg.WEIGHTS_1: _by_gate(hidden_weight, GATES[cell]),
    }
    # oneDNN takes an LSTM's two states together or not at all.
    count = 2 if cell == "lstm" else 1
    initial = [node.optional(5), node.optional(6)][:count]
    states = {
        argument: Read.plain(value) if value else Read.numbers(np.zeros(state_shape))
        for argument, value in zip((Arg.SRC_1, Arg.SRC_2), initial if any(initial) else (), strict=False)
    }
    finals = (Arg.DST_1, Arg.DST_2)[:count] if len(node.outputs) > 1 else ()
    reads = {Arg.SRC: Read.plain(x), Arg.BIAS: _bias(node)}
    result = Layout.plain(node.output.type)
    tensors: dict[int, Descriptor] = {
        Arg.DST: result.descriptor,
        **{argument: read.layout.descriptor for argument, read in reads.items()},
        **{argument: Descriptor.of(TensorSpec(pack.plain.shape)) for argument, pack in packs.items()},
        **dict.fromkeys([*states, *finals], state),
    }
    found = operations.recurrent(_CELLS[cell], node.attrs["direction"], tensors)
    yield Proposal(
        found, dict([*reads.items(), *packs.items(), *states.items()]), result, further_results=finals
    )


def _by_gate(weight: Value, gates: int) -> Pack:
    """oneDNN's axes are (layers, directions, inputs, gates, units)."""
    directions, rows, inputs = weight.shape
    type = weight.type.with_shape((1, directions, inputs, gates, rows // gates))
    return Pack(weight, Layout.plain(type, order=(0, 1, 3, 4, 2)))


def _bias(node: Node) -> Read:
    """The two biases add, except where a GRU's reset gate multiplies one of them."""
    cell = node.attrs["cell"]
    given, hidden = (bias.array().reshape(1, bias.shape[0], GATES[cell], -1) for bias in node.operands[3:5])
    if cell != "gru":
        return Read.numbers(given + hidden)
    return Read.numbers(
        np.concatenate([(given + hidden)[:, :, :2], given[:, :, 2:], hidden[:, :, 2:]], axis=2)
    )
