"""Branches and loops, and checks that a call makes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from dnnlfuse.formats.onnx.export.forks import Form, RanksDiffer
from dnnlfuse.formats.onnx.export.tensor_types import Misfit, shared_sizes
from dnnlfuse.formats.onnx.export.traced import Traced, traced
from dnnlfuse.formats.onnx.export.writer import Writer, writes, writes_if_needed
from dnnlfuse.graph import Graph, Node, Output, Shape, Value
from dnnlfuse.sizes import Size, varies

_Declared = tuple[Any, Sequence[int | None]]
"""An element type and a shape, with None where nothing is known."""


@writes_if_needed("if")
def if_(out: Writer, condition: Value, *captured: Value, then: Graph, otherwise: Graph) -> Sequence[Value]:
    if condition.constant:
        return out.spelled_out("if", condition, *captured, then=then, otherwise=otherwise)
    condition = out("reshape", out.cast(condition, bool), shape=())

    flags = condition, out("logical_not", condition)
    branches = zip(flags, (then, otherwise), strict=True)
    forms = [Form(flag, functools.partial(out.results_of, branch, captured)) for flag, branch in branches]
    bodies = []
    for branch, rival in zip((then, otherwise), forms[::-1], strict=True):
        try:
            bodies.append(out.body(branch, [], captured))
        except Misfit:  # The source fails too whenever it takes this branch.
            return [out.provided(rival.applies, result) for result in rival.write()]
    (first, types), (second, others) = bodies
    pairs = list(zip(types, others, strict=True))
    if any((one.rank, one.dtype) != (other.rank, other.dtype) for one, other in pairs):
        raise RanksDiffer(forms)
    names = out.emit_many("If", len(pairs), condition, then_branch=first, else_branch=second)
    return [
        out.value(name, shared_sizes(one.shape, other.shape), one.dtype)
        for name, (one, other) in zip(names, pairs, strict=True)
    ]


def _settled_body(
    out: Writer,
    body: Graph,
    before: Sequence[_Declared],
    states: Sequence[Value],
    after: Sequence[_Declared],
    captured: Sequence[Value],
    skipped: int = 0,
) -> tuple[onnx.GraphProto, list[_Declared], list[_Declared]]:
    """A body that suits every round, with the types of its states and of its other results.

    A state's size counts as fixed until a round changes it. The body gives `skipped` results before them.
    """
    carried: list[_Declared] = [(x.dtype, x.shape) for x in states]
    around, stacked = len(out.types.scope.atoms), list[_Declared]()
    while True:
        written, types = out.body(body, [*before, *carried, *after], captured)
        # What is stacked has one shape in all rounds, so the first round's holds.
        stacked = stacked or [
            (x.dtype, _made_before(around, x.shape)) for x in types[skipped + len(states) :]
        ]
        pairs = list(zip(carried, types[skipped:], strict=False))
        if any((dtype, len(shape)) != (new.dtype, new.rank) for (dtype, shape), new in pairs):
            raise NotImplementedError("a state changes its rank or its type from round to round")
        looser: list[_Declared] = [(dtype, shared_sizes(shape, new.shape)) for (dtype, shape), new in pairs]
        if _unknown_sizes(looser) == _unknown_sizes(carried):
            return written, carried, stacked
        carried = looser


def _made_before(atoms: int, shape: Shape) -> list[int | None]:
    """Without the free sizes that a body brought in."""
    terms = (size.polynomial if isinstance(size, Size) else () for size in shape)
    are_new = (any(atom >= atoms for monomial, _ in each for atom in monomial) for each in terms)
    return [None if is_new else size for size, is_new in zip(shape, are_new, strict=True)]


def _unknown_sizes(types: Sequence[_Declared]) -> int:
    return sum(size is None for _, shape in types for size in shape)


def _with_scalar_conditions(body: Graph, rank: int) -> Graph:
    """A body may give its condition in another shape than it took, and ONNX Runtime needs one declared."""
    (number, taken, *others), (given, *results) = body.inputs, body.outputs
    flag, verdict = Value(), Value()
    first = Node("reshape", (flag,), (taken.value,), {"shape": (1,) * rank})
    last = Node("reshape", (given.value,), (verdict,), {"shape": ()})
    inputs = number, replace(taken, value=flag, shape=None), *others
    return Graph(inputs, (first, *body.nodes, last), (Output(given.name, verdict), *results))


@writes("loop")
def loop(
    out: Writer, limit: Value | None, condition: Value | None, *operands: Value, body: Graph, states: int
) -> list[Value]:
    condition = condition or out.constant(True)
    body, counters = _with_scalar_conditions(body, condition.rank), [(np.int64, ()), (bool, ())]
    condition = out("reshape", condition, shape=()) if condition.rank else condition
    written, carried, stacked = _settled_body(
        out, body, counters, operands[:states], [], operands[states:], 1
    )
    names = out.emit_many("Loop", states + len(stacked), limit, condition, *operands[:states], body=written)
    finals = [out.value(name, shape, dtype) for name, (dtype, shape) in zip(names, carried, strict=False)]
    return finals + [_stack(out, name, *type) for name, type in zip(names[states:], stacked, strict=True)]


def _stack(out: Writer, name: str, dtype: Any, shape: Sequence[int | None]) -> Value:
    """After no rounds, a runtime gives 0 for each free size, and padding the stack would show that."""
    found = out.value(name, [None, *(None if varies(size) else size for size in shape)], dtype)
    sizes = (own if size is None else size for own, size in zip(found.shape, (None, *shape), strict=True))
    return out("reshape", found, shape=tuple(sizes)) if varies(shape) else found


@writes("scan")
def scan(
    out: Writer,
    *operands: Value,
    body: Graph,
    states: int,
    read_axes: Shape,
    read_backwards: Shape,
    write_axes: Shape,
    write_backwards: Shape,
) -> list[Value]:
    own = states + len(read_axes)
    read = [(x, axis % x.rank) for x, axis in zip(operands[states:own], read_axes, strict=True)]
    slices = [(x.dtype, x.shape[:axis] + x.shape[axis + 1 :]) for x, axis in read]
    written, results, stacked = _settled_body(out, body, [], operands[:states], slices, operands[own:])
    places = [axis % (len(shape) + 1) for (_, shape), axis in zip(stacked, write_axes, strict=True)]
    rounds = next(x.shape[axis] for x, axis in read)
    for (dtype, shape), axis in zip(stacked, places, strict=True):
        results.append((dtype, [*shape[:axis], rounds, *shape[axis:]]))
    names = out.emit_many(
        "Scan",
        len(results),
        *operands[:own],
        body=written,
        num_scan_inputs=len(read),
        scan_input_axes=[axis for _, axis in read],
        scan_input_directions=list(map(int, read_backwards)),
        scan_output_axes=places,
        scan_output_directions=list(map(int, write_backwards)),
    )
    return [out.value(name, shape, dtype) for name, (dtype, shape) in zip(names, results, strict=True)]


def _all(flags: Traced) -> Value:
    value: Value = (~flags).astype(np.int64).through("reduce", function="sum").value
    return flags.out("logical_not", value)


@writes("in_range")
def in_range(out: Writer, x: Value, *, role: str, limit: int) -> Value:
    [numbers] = traced(out, x)
    return out.provided(_all((numbers >= 0) & (numbers < limit)), x)


@writes("required")
def required(out: Writer, x: Value, *, complaint: str) -> Value:
    return out.provided(_all(Traced(out, x).astype(bool)), out.constant(True))
