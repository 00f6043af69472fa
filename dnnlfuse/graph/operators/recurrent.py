"""One recurrent layer. Gates lie in oneDNN's order: i, f, g, o for an LSTM, and z, r, n for a GRU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape, operator, widened
from dnnlfuse.graph.values import Array, Shape, TensorType, Value

# `gru` applies the reset gate after the hidden state's product, as MXNet does; `gru_reset_first`, before.
GATES = {"relu": 1, "tanh": 1, "lstm": 4, "gru": 3, "gru_reset_first": 3}
# For each direction of a layer, whether it runs from the last step to the first.
DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}

Activation = tuple[str, tuple[float, ...]]
"""A row of the eltwise table, and its parameters in order."""

_SIGMOID, _TANH = ("sigmoid", ()), ("tanh", ())
# For the gates, the candidate, and an LSTM's memory.
USUAL_ACTIVATIONS: dict[str, tuple[Activation, ...]] = {
    "relu": (("relu", ()),),
    "tanh": (_TANH,),
    "lstm": (_SIGMOID, _TANH, _TANH),
    "gru": (_SIGMOID, _TANH),
    "gru_reset_first": (_SIGMOID, _TANH),
}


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
def rnn(*operands: Any, cell: str, direction: str) -> list[Array]:
    """Gives every step's output, the last hidden state, and an LSTM's last memory.

    Weights, biases and states have an axis of directions first. Absent states are zero. Beyond a
    sequence's length its state stands still and its output is zero. A sequence of length 0 ends in zero
    states, as in ONNX Runtime.
    """
    return rnn_variant(*operands, cell=cell, direction=direction)


def _variant_type(*operands: Any, cell: str, direction: str, **_: Any) -> list[TensorType]:
    *usual, peepholes = operands
    types = _rnn_type(*usual, cell=cell, direction=direction)
    expect_shape("peepholes", peepholes, (types[1].shape[0], 3 * types[1].shape[2]))
    return types


@operator(_variant_type)
def rnn_variant(
    x: Array,
    input_weight: Array,
    hidden_weight: Array,
    input_bias: Array,
    hidden_bias: Array,
    hidden: Array | None = None,
    memory: Array | None = None,
    lengths: Array | None = None,
    peepholes: Array | None = None,
    *,
    cell: str,
    direction: str,
    activations: Sequence[Activation] = (),
    clip: float | None = None,
    coupled: bool = False,
) -> list[Array]:
    """As `rnn`, with what oneDNN's cells lack. `activations` are for one direction after the other."""
    x, (steps, batch, _), units = widened(x), x.shape, hidden_weight.shape[2]
    zeros = np.zeros((len(hidden_weight), batch, units), x.dtype)
    hidden, memory = (zeros + (0 if state is None else state) for state in (hidden, memory))
    outputs = np.zeros((steps, batch, len(zeros), units), x.dtype)
    usual = USUAL_ACTIVATIONS[cell]
    for side, backwards in enumerate(DIRECTIONS[direction]):
        inputs = x @ input_weight[side].T + input_bias[side]
        own = activations[side * len(usual) :][: len(usual)] or usual
        peeps = None if peepholes is None else peepholes[side].reshape(3, units)
        unit = _Cell(cell, hidden_weight[side], hidden_bias[side], peeps, own, clip, coupled)
        for step in range(steps)[:: -1 if backwards else 1]:
            h, c = unit.step(inputs[step], hidden[side], memory[side])
            live = slice(None) if lengths is None else step < lengths
            outputs[step, live, side] = hidden[side, live] = h[live]
            memory[side, live] = c[live]
    if lengths is not None:
        hidden[:, lengths == 0] = memory[:, lengths == 0] = 0
    return [outputs.reshape(steps, batch, len(zeros) * units), hidden, memory]


@dataclass(frozen=True)
class _Cell:
    kind: str
    weight: Array
    bias: Array
    peepholes: Array | None
    """What the memory is multiplied by for the input, output and forget gates."""
    activations: Sequence[Activation]
    clip: float | None
    """Bounds what enters the gates and the candidate."""
    coupled: bool
    """Whether an LSTM forgets just as much as it takes in."""

    def step(self, given: Array, h: Array, c: Array) -> tuple[Array, Array]:
        recurrent = h @ self.weight.T + self.bias
        if self.kind == "lstm":
            return self._lstm(given + recurrent, c)
        if GATES[self.kind] == 1:
            return self._gate(given + recurrent), c
        last = 2 * h.shape[1]
        z, r = np.split(self._gate(given[:, :last] + recurrent[:, :last]), 2, axis=1)
        reset = (
            r * recurrent[:, last:]
            if self.kind == "gru"
            else (r * h) @ self.weight[last:].T + self.bias[last:]
        )
        return (1 - z) * self._gate(given[:, last:] + reset, 1) + z * h, c

    def _lstm(self, total: Array, c: Array) -> tuple[Array, Array]:
        def gate(x: Array, peephole: int, memory: Array) -> Array:
            return self._gate(x if self.peepholes is None else x + self.peepholes[peephole] * memory)

        i, f, g, o = np.split(total, 4, axis=1)
        taken = gate(i, 0, c)
        c = (1 - taken if self.coupled else gate(f, 2, c)) * c + taken * self._gate(g, 1)
        return gate(o, 1, c) * self._activated(c, 2), c

    def _gate(self, x: Array, index: int = 0) -> Array:
        return self._activated(x if self.clip is None else x.clip(-self.clip, self.clip), index)

    def _activated(self, x: Array, index: int) -> Array:
        name, parameters = self.activations[index]
        return ELTWISE[name].reference(x, *parameters)


@composite
def gates_in_order(
    build: Builder, input_weight: Value, hidden_weight: Value, biases: Value | None, *, order: Shape
) -> list[Value]:
    """The weights and biases that `rnn` takes. `biases` holds both, end to end, and is zero if absent."""
    expect_rank(3, input_weight, hidden_weight)
    sides, gated, _ = hidden_weight.shape
    biases = biases or build.constant(np.zeros((sides, 2 * gated), hidden_weight.dtype))
    parts = [
        input_weight,
        hidden_weight,
        *build.add("split", [biases], {"axis": 1, "sizes": (gated, gated)}, 2),
    ]
    if list(order) == sorted(order):
        return parts
    rows = build.constant(np.arange(gated).reshape(len(order), -1)[list(order)].ravel())
    for part in parts:
        expect_shape("weight or bias", part.type, (sides, gated, *part.shape[2:]))
    return [build("gather", part, rows, axis=1) for part in parts]
