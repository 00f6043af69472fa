"""Recurrent layers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnlfuse.formats.onnx.export.writer import Writer, writes, writes_if_needed
from dnnlfuse.graph import Shape, Value
from dnnlfuse.graph.eltwise import ELTWISE
from dnnlfuse.graph.operators.recurrent import DIRECTIONS, GATES, Activation
from dnnlfuse.graph.operators.stacked_rnn import unpacked

# For each cell: ONNX's operator, our gates in its order, and its attributes.
_CELLS: dict[str, tuple[str, Shape, dict[str, int]]] = {
    "relu": ("RNN", (0,), {}),
    "tanh": ("RNN", (0,), {}),
    "lstm": ("LSTM", (0, 3, 1, 2), {}),
    "gru": ("GRU", (0, 1, 2), {"linear_before_reset": 1}),
    "gru_reset_first": ("GRU", (0, 1, 2), {}),
}


@writes("stacked_rnn")
def stacked_rnn(
    out: Writer,
    x: Value,
    packed: Value,
    hidden: Value,
    memory: Value | None,
    lengths: Value | None,
    *,
    cell: str,
    direction: str,
    layers: int,
    units: int,
) -> list[Value]:
    """The packed vector's length tells the data's width."""
    sides, gated = len(DIRECTIONS[direction]), GATES[cell] * units
    later = [sides * units] * (layers - 1)
    width = packed.shape[0] // (sides * gated) - layers * (units + 2) - sum(later)

    def of_each_layer(state: Value | None) -> Sequence[Value | None]:
        if state is None or (state.constant and not state.array().any()):
            return [None] * layers
        state = out("expand", state, shape=(layers * sides, x.shape[1], units))
        return out.add("split", [state], {"axis": 0, "sizes": (sides,) * layers}, layers)

    initial, final = list(map(of_each_layer, (hidden, memory))), []
    for parameters, *states in zip(
        unpacked(out, packed, cell, sides, units, [width, *later]), *initial, strict=True
    ):
        x, *last = out.add(
            "rnn", (x, *parameters, *states, lengths), {"cell": cell, "direction": direction}, 3
        )
        final.append(last)
    return [x, *(out("concat", *parts, axis=0) for parts in zip(*final, strict=True))]


@writes_if_needed("gates_in_order")
def gates_in_order(
    out: Writer, input_weight: Value, hidden_weight: Value, biases: Value | None, *, order: Shape
) -> Sequence[Value]:
    """For weights that are fed. ONNX needs the number of units, and so that size at least must be fixed."""
    sides, units = hidden_weight.shape[0], operator.index(hidden_weight.shape[2])
    gated = len(order) * units
    weights = [out.value(part, (sides, gated, None)) for part in (input_weight, hidden_weight)]
    biases = biases or out("full", shape=(sides, 2 * gated), value=0, dtype=hidden_weight.dtype.name)
    return out.spelled_out("gates_in_order", *weights, out.value(biases, (sides, 2 * gated)), order=order)


def _variations(
    activations: Sequence[Activation] = (), clip: float | None = None, coupled: bool = False
) -> dict[str, Any]:
    rows = [(ELTWISE[name], parameters) for name, parameters in activations]
    given = [pair for row, parameters in rows for pair in zip(row.onnx_attributes, parameters, strict=False)]
    return {
        **({"activations": [row.onnx for row, _ in rows]} if rows else {}),
        **{
            f"activation_{name}": [float(each) for key, each in given if key == name]
            for name in ("alpha", "beta")
        },
        "clip": clip and float(clip),
        "input_forget": 1 if coupled else None,
    }


@writes("rnn", "rnn_variant")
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
    peepholes: Value | None = None,
    *,
    cell: str,
    direction: str,
    **variations: Any,
) -> list[Value]:
    (op, gates, attrs), units = _CELLS[cell], operator.index(hidden_weight.shape[2])
    sides = len(DIRECTIONS[direction])
    usual = {"activations": [cell.capitalize()] * sides} if op == "RNN" else {}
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
        peepholes,
        hidden_size=units,
        direction=direction,
        **attrs | usual | _variations(**variations),
    )
    joined = out.emit(
        "Reshape", out.emit("Transpose", steps, perm=(0, 2, 1, 3)), out.vector((0, 0, sides * units))
    )
    finals = (out.value(state, (sides, x.shape[1], units)) for state in states)
    return [out.value(joined, (*x.shape[:2], sides * units)), *finals]
