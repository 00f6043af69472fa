"""Several recurrent layers whose weights are packed in one vector, in cuDNN's order."""

from __future__ import annotations

import math
from collections.abc import Iterator

from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.operators.recurrent import DIRECTIONS, GATES
from dnnlfuse.graph.registry import composite, expect_rank, expect_shape
from dnnlfuse.graph.values import Shape, Value

_MOST_LAYERS = 4096


@composite
def stacked_rnn(
    build: Builder,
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
    """Gives what `rnn` does. States are (layers * directions, batch, units); a batch of 1 serves for all."""
    expect_rank(3, x)
    if not 1 <= layers <= _MOST_LAYERS or units < 1:
        raise ValueError(f"expected 1 to {_MOST_LAYERS} layers of at least one unit")
    sides = len(DIRECTIONS[direction])
    widths = [x.shape[2]] + [sides * units] * (layers - 1)
    state_shape = (sides, x.shape[1], units)
    initial = [_of_each_layer(build, state, layers, state_shape) for state in (hidden, memory)]
    final = []
    for parameters, *states in zip(
        unpacked(build, packed, cell, sides, units, widths), *initial, strict=True
    ):
        attrs = {"cell": cell, "direction": direction}
        x, *last = build.add("rnn", (x, *parameters, *states, lengths), attrs, outputs=3)
        final.append(last)
    return [
        x,
        *(build("concat", *parts, axis=0) if layers > 1 else parts[0] for parts in zip(*final, strict=True)),
    ]


def _of_each_layer(build: Builder, state: Value | None, layers: int, shape: Shape) -> list[Value | None]:
    if state is None or (state.constant and not state.array().any()):
        return [None] * layers
    sides, batch, units = shape
    if state.shape == (layers * sides, 1, units) and batch != 1:
        state = build("broadcast_to", state, shape=(layers * sides, batch, units))
    expect_shape("initial state", state.type, (layers * sides, batch, units))
    return list(build.add("split", [state], {"axis": 0, "sizes": (sides,) * layers}, layers))


def unpacked(
    build: Builder, packed: Value, cell: str, sides: int, units: int, widths: list[int]
) -> Iterator[list[Value]]:
    """Each layer's two weights and two biases. All weights come first, by layer and then by direction."""
    gated = GATES[cell] * units
    weights = [((gated, width), (gated, units)) for width in widths]
    biases = [((gated,), (gated,))] * len(widths)
    sizes = tuple(sides * sum(map(math.prod, pair)) for pair in [*weights, *biases])
    expect_shape("parameter vector", packed.type, [sum(sizes)])
    blocks = build.add("split", [packed], {"axis": 0, "sizes": sizes}, len(sizes))

    def separated(block: Value, shapes: tuple[Shape, Shape]) -> Iterator[Value]:
        by_side = build("reshape", block, shape=(sides, -1))
        parts = build.add("split", [by_side], {"axis": 1, "sizes": tuple(map(math.prod, shapes))}, 2)
        for part, shape in zip(parts, shapes, strict=True):
            if cell == "gru":  # Stored with the reset gate first.
                part = build(
                    "gather", build("reshape", part, shape=(sides, 3, -1)), build.constant([1, 0, 2]), axis=1
                )
            yield build("reshape", part, shape=(sides, *shape))

    for layer in range(len(widths)):
        yield [
            *separated(blocks[layer], weights[layer]),
            *separated(blocks[len(widths) + layer], biases[layer]),
        ]
