"""LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dnnlfuse.formats.onnx.attributes import Attributes
from dnnlfuse.formats.onnx.operators.activations import ROWS
from dnnlfuse.formats.onnx.operators.registry import Translate, translates
from dnnlfuse.graph import Builder, Value
from dnnlfuse.graph.operators.recurrent import DIRECTIONS, GATES, USUAL_ACTIVATIONS, Activation

# Where each of our gates lies among ONNX's.
_GATE_ORDER = {"lstm": (0, 2, 3, 1)}
_ROWS = {name.lower(): row for name, row in ROWS.items()}


@translates("LSTM")
def lstm(
    build: Builder,
    attrs: Attributes,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
) -> list[Value]:
    return _layer(build, attrs, "lstm", x, (w, r, b), (initial_h, initial_c), lengths, peepholes)


def _with_one_state(cell_of: Callable[[Attributes], str]) -> Translate:
    def translate(
        build: Builder,
        attrs: Attributes,
        x: Value,
        w: Value,
        r: Value,
        b: Value | None = None,
        lengths: Value | None = None,
        initial_h: Value | None = None,
    ) -> list[Value]:
        return _layer(build, attrs, cell_of(attrs), x, (w, r, b), (initial_h, None), lengths)

    return translate


translates("GRU")(
    _with_one_state(lambda attrs: "gru" if attrs.flag("linear_before_reset") else "gru_reset_first")
)
translates("RNN")(
    _with_one_state(lambda attrs: "relu" if attrs.texts("activations")[:1] == ("Relu",) else "tanh")
)


def _layer(
    build: Builder,
    attrs: Attributes,
    cell: str,
    x: Value,
    parameters: tuple[Value, Value, Value | None],
    states: tuple[Value | None, Value | None],
    lengths: Value | None,
    peepholes: Value | None = None,
) -> list[Value]:
    attrs.ignore("hidden_size")  # The weights say the same.
    batch_first, direction = (
        attrs.flag("layout"),
        attrs.choice("direction", {name: name for name in DIRECTIONS}, "forward"),
    )
    sides = len(DIRECTIONS[direction])

    def swapped(tensor: Value) -> Value:
        return build("transpose", tensor, axes=(1, 0, 2)) if batch_first else tensor

    order = _GATE_ORDER.get(cell, tuple(range(GATES[cell])))
    weights = build.add("gates_in_order", parameters, {"order": order}, outputs=4)
    operands = [swapped(x), *weights, *(state and swapped(state) for state in states), lengths]
    op, settings = "rnn", {"cell": cell, "direction": direction}
    if (variations := _variations(attrs, cell, sides)) or peepholes:
        op, operands = "rnn_variant", [*operands, peepholes]
    steps, *finals = build.add(
        op, operands, {**settings, **variations}, min(max(attrs.outputs, 1), 3 if cell == "lstm" else 2)
    )
    steps = build("reshape_by_rules", steps, rules=(("copy",), ("copy",), ("split", sides, -1)))
    return [
        build("transpose", steps, axes=(1, 0, 2, 3) if batch_first else (0, 2, 1, 3)),
        *map(swapped, finals),
    ]


def _variations(attrs: Attributes, cell: str, sides: int) -> dict[str, Any]:
    """How the cell differs from the usual one."""
    usual, activations = USUAL_ACTIVATIONS[cell] * sides, _activations(attrs)
    activations = activations[:sides] if GATES[cell] == 1 else activations  # An RNN may list two regardless.
    if activations and len(activations) != len(usual):
        raise ValueError(f"it has {len(activations)} activations, expected {len(usual)}")
    variations: dict[str, Any] = {"activations": activations} if activations not in ((), usual) else {}
    if "clip" in attrs:
        variations["clip"] = attrs.number("clip")
    if attrs.flag("input_forget"):
        variations["coupled"] = True
    return variations


def _activations(attrs: Attributes) -> tuple[Activation, ...]:
    """Each takes the next alpha and beta, if it has such parameters."""
    supply = {key: iter(attrs.numbers(f"activation_{key}", ())) for key in ("alpha", "beta")}
    found = []
    for name in attrs.texts("activations"):
        if not (row := _ROWS.get(name.lower())):
            raise NotImplementedError(f"the activation {name!r} is not supported")
        if row.parameters and not row.onnx_attributes:
            raise ValueError(f"{name!r} is not an activation of a recurrent cell")
        found.append(
            (row.name, tuple(next(supply[key], default) for key, default in row.onnx_attributes.items()))
        )
    return tuple(found)
