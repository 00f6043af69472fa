"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.writer import Writer, writes
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.operators.recurrent import DIRECTIONS

# For each cell: ONNX's operator, our gates in its order, and its attributes.
_CELLS: dict[str, tuple[str, Shape, dict[str, int]]] = {
    "relu": ("RNN", (0,), {}),
    "tanh": ("RNN", (0,), {}),
    "lstm": ("LSTM", (0, 3, 1, 2), {}),
    "gru": ("GRU", (0, 1, 2), {"linear_before_reset": 1}),
    "gru_reset_first": ("GRU", (0, 1, 2), {}),
}


@writes("stacked_rnn")
def stacked_rnn(out: Writer, x: Value, packed: Value, *states: Value | None, **attrs: Any) -> Sequence[Value]:
    return out.spelled_out(
        "stacked_rnn", out.with_settled_axis(x, 2) if packed.constant else x, packed, *states, **attrs
    )


@writes("rnn")
def rnn(
    out: Writer,
    x: Value,
    input_weight: Value,
    hidden_weight: Value,
    input_bias: Value,
    hidden_bias: Value,
    hidden: Value | None = None,
    memory: Value | None = None,
    lengths: Value | None = None,
    *,
    cell: str,
    direction: str,
) -> list[str]:
    (op, gates, attrs), units = _CELLS[cell], hidden_weight.shape[2]
    order = out.constant(np.add.outer(np.multiply(gates, units), np.arange(units)).ravel())
    w, r, *biases = (
        out("gather", part, order, axis=1) for part in (input_weight, hidden_weight, input_bias, hidden_bias)
    )
    steps, *states = out.emit_many(
        op,
        3 if op == "LSTM" else 2,
        x,
        w,
        r,
        out("concat", *biases, axis=1),
        lengths and out.cast(lengths, np.int32),
        hidden,
        memory if op == "LSTM" else None,
        hidden_size=units,
        direction=direction,
        activations=[cell.capitalize()] * len(DIRECTIONS[direction]) if op == "RNN" else None,
        **attrs,
    )
    return [
        out.emit("Reshape", out.emit("Transpose", steps, perm=(0, 2, 1, 3)), out.vector((0, 0, -1))),
        *states,
    ]
