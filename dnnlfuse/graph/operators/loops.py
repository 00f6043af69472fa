"""Loops. A plan runs them round by round. For the quantizer and for export, they are unrolled here.
One that is too long for that, or that stops on data, is left as it is.

A body takes its own inputs and then whatever it reads around it. It gives the next states, and then
results that are stacked over the rounds.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from dnnlfuse.graph.broadcasting import positive_axis
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.graph import Graph
from dnnlfuse.graph.registry import ContentsNeeded, composite, only_element
from dnnlfuse.graph.values import Shape, Value

MAX_UNROLLED_NODES = 20_000


def _leave_to_the_call(build: Builder, operands: Sequence[Value | None]) -> None:
    """A loop over constants alone gives constants, which may be weights."""
    if not build.unrolls and not all(value.constant for value in operands if value):
        raise ContentsNeeded([])


def _round(build: Builder, body: Graph, number: int, inputs: Sequence[Value]) -> list[Value]:
    if number * (len(body.nodes) + 1) > MAX_UNROLLED_NODES:
        raise ContentsNeeded([])
    origins = build.origins
    new = build.replay(body, inputs)
    build.origins = origins
    return [new.get(value, value) for _, value in body.outputs]


def _stacked(build: Builder, rounds: Sequence[Sequence[Value]], axes: Shape, backwards: Shape) -> list[Value]:
    if axes and not rounds:
        raise ContentsNeeded([])
    return [
        build("stack", *parts[:: -1 if reverse else 1], axis=axis)
        for parts, axis, reverse in zip(zip(*rounds, strict=True), axes, backwards, strict=True)
    ]


@composite
def scan(
    build: Builder,
    *operands: Value,
    body: Graph,
    states: int,
    read_axes: Shape,
    read_backwards: Shape,
    write_axes: Shape,
    write_backwards: Shape,
) -> list[Value]:
    """After the first states come sequences, of which the body gets one slice in each round."""
    _leave_to_the_call(build, operands)
    own = states + len(read_axes)
    carried, rounds = list(operands[:states]), []
    sequences = list(zip(operands[states:own], read_axes, read_backwards, strict=True))
    lengths = {x.shape[positive_axis(axis, x.rank)] for x, axis, _ in sequences}
    if len(lengths) != 1:
        raise ValueError("expected sequences of one length")
    for number in range(lengths.pop()):
        slices = [
            build("gather_or_slice", x, build.constant(~number if reverse else number), axis=axis)
            for x, axis, reverse in sequences
        ]
        results = _round(build, body, number, [*carried, *slices, *operands[own:]])
        carried = results[:states]
        rounds.append(results[states:])
    return carried + _stacked(build, rounds, write_axes, write_backwards)


@composite
def loop(
    build: Builder, limit: Value | None, condition: Value | None, *operands: Value, body: Graph, states: int
) -> list[Value]:
    """Before the states, the body takes the round's number and the condition, and gives the condition."""
    _leave_to_the_call(build, [limit, condition, *operands])
    most, goes_on = only_element(limit, condition)
    flag = build.constant(np.ones(condition.shape if condition else (), bool))
    carried, rounds = list(operands[:states]), []
    for number in itertools.count() if most is None else range(most):
        if goes_on is not None and not goes_on:
            break
        inputs = [build.constant(number, np.int64), flag, *carried, *operands[states:]]
        verdict, *results = _round(build, body, number, inputs)
        if (goes_on := verdict.scalar()) is None or not (condition or goes_on):
            raise ContentsNeeded([])
        carried = results[:states]
        rounds.append(results[states:])
    firsts = (0,) * (len(body.outputs) - 1 - states)
    return carried + _stacked(build, rounds, firsts, firsts)
