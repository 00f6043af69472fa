"""One recurrent layer. Gates lie in oneDNN's order: i, f, g, o for an LSTM, and z, r, n for a GRU."""

from __future__ import annotations

import numpy as np

from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.registry import expect_shape, operator, widened
from dnnlfuse.graph.values import Array, TensorType

# `gru` applies the reset gate after the hidden state's product, as MXNet does; `gru_reset_first`, before.
GATES = {"relu": 1, "tanh": 1, "lstm": 4, "gru": 3, "gru_reset_first": 3}
# For each direction of a layer, whether it runs from the last step to the first.
DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

_sigmoid = ELTWISE["sigmoid"].reference


def _rnn_type(
    x: TensorType,
    input_weight: TensorType,
    hidden_weight: TensorType,
    input_bias: TensorType,
    hidden_bias: TensorType,
    hidden: TensorType | None = None,
    memory: TensorType | None = None,
    lengths: TensorType | None = None,
    *,
    cell: str,
    direction: str,
) -> list[TensorType]:
    if x.rank != 3 or hidden_weight.rank != 3:
        raise ValueError("expected data of (steps, batch, features)")
    (steps, batch, features), units = x.shape, hidden_weight.shape[2]
    directions, gated = len(DIRECTIONS[direction]), GATES[cell] * units
    expect_shape("input weight", input_weight, (directions, gated, features))
    expect_shape("hidden weight", hidden_weight, (directions, gated, units))
    for bias in (input_bias, hidden_bias):
        expect_shape("bias", bias, (directions, gated))
    state = x.with_shape((directions, batch, units))
    for initial in (hidden, memory):
        expect_shape("initial state", initial, state.shape)
    expect_shape("lengths", lengths, [batch])
    return [x.with_shape((steps, batch, directions * units)), state, *([state] if cell == "lstm" else [])]


@operator(_rnn_type)
def rnn(
    x: Array,
    input_weight: Array,
    hidden_weight: Array,
    input_bias: Array,
    hidden_bias: Array,
    hidden: Array | None = None,
    memory: Array | None = None,
    lengths: Array | None = None,
    *,
    cell: str,
    direction: str,
) -> list[Array]:
    """Gives every step's output, the last hidden state, and an LSTM's last memory.

    Weights, biases and states have an axis of directions first. Absent states are zero. Beyond a
    sequence's length its state stands still and its output is zero.
    """
    x, (steps, batch, _), units = widened(x), x.shape, hidden_weight.shape[2]
    zeros = np.zeros((len(hidden_weight), batch, units), x.dtype)
    hidden, memory = (zeros + (0 if state is None else state) for state in (hidden, memory))
    outputs = np.zeros((steps, batch, len(zeros), units), x.dtype)
    for side, backwards in enumerate(DIRECTIONS[direction]):
        inputs = x @ input_weight[side].T + input_bias[side]
        for step in range(steps)[:: -1 if backwards else 1]:
            h, c = _step(
                cell, inputs[step], hidden[side], memory[side], hidden_weight[side], hidden_bias[side]
            )
            live = slice(None) if lengths is None else step < lengths
            outputs[step, live, side] = hidden[side, live] = h[live]
            memory[side, live] = c[live]
    return [outputs.reshape(steps, batch, len(zeros) * units), hidden, memory]


def _step(cell: str, given: Array, h: Array, c: Array, weight: Array, bias: Array) -> tuple[Array, Array]:
    recurrent = h @ weight.T + bias
    if cell in ELTWISE:
        return ELTWISE[cell].reference(given + recurrent), c
    if cell == "lstm":
        i, f, g, o = np.split(given + recurrent, 4, axis=1)
        c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
        return _sigmoid(o) * np.tanh(c), c
    last = 2 * h.shape[1]
    z, r = np.split(_sigmoid(given[:, :last] + recurrent[:, :last]), 2, axis=1)
    reset = r * recurrent[:, last:] if cell == "gru" else (r * h) @ weight[last:].T + bias[last:]
    return (1 - z) * np.tanh(given[:, last:] + reset) + z * h, c
