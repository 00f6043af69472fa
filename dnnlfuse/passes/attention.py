"""Recognising attention: a product, element-wise nodes, a softmax, and a product with its result.

No spelling of a scale or a mask is listed. Whatever lies between the first product and the softmax becomes a
body that the kernel runs on each block of scores.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from dnnlfuse.graph import Editor, Graph, Node, Value
from dnnlfuse.graph.graph import origins_of
from dnnlfuse.graph.queries import traits_of
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.passes.context import PassContext
from dnnlfuse.passes.patterns import ANYTHING, Match, Pattern, op
from dnnlfuse.passes.rules import Rule
from dnnlfuse.passes.score_bodies import Operands, is_rebatching
from dnnlfuse.selectors.operations import operations_of
from dnnlfuse.sizes import alike

_LONGEST_PATH = 8
_MOST_BATCH_AXES = 4


def _after(start: Pattern, most_nodes: int = _LONGEST_PATH) -> Pattern:
    """`start`, and then nodes that keep every element in its place."""

    def matches(match: Match, value: Value) -> Iterator[Match]:
        yield from start.matches(match, value)
        node = match.graph.producer(value)
        if (
            node
            and most_nodes
            and (is_rebatching(node) or node.op in ("where", "cast") or traits_of(node).link)
        ):
            for operand in node.operands[:1] if node.op == "reshape" else node.operands:
                if operand.dtype == value.dtype and (
                    node.op == "reshape" or alike(operand.shape, value.shape)
                ):
                    yield from (
                        found.including(node)
                        for found in _after(start, most_nodes - 1).matches(match, operand)
                    )

    return Pattern(matches)


_ATTENTION = op("matmul", _after(op("softmax", _after(op("matmul").named("scores"))).named("weights"))).where(
    lambda match, _: all(value.type.size for node in match.nodes for value in (*node.operands, node.output))
)
_X = ANYTHING.named("x")
_ZERO = ANYTHING.where(lambda _, value: value.scalar() == 0)
_MINUS_INFINITY = ANYTHING.where(lambda _, value: value.scalar() == -math.inf)
_NAN_GUARD = op("where", op("isnan", _X).private().named("is_nan"), _ZERO, _X)
_HIDING = op("where", ANYTHING.named("hidden"), _ZERO, ANYTHING)
_LARGEST_OF_ROW = op(
    "reduce",
    ANYTHING.named("mask"),
    test=lambda node: (
        node.attrs["function"] == "max"
        and node.attrs.get("keep")
        and tuple(node.attrs.get("axes") or ()) in ((-1,), (node.output.rank - 1,))
    ),
)
_EMPTY_ROW = op("equal", _LARGEST_OF_ROW, _MINUS_INFINITY)


def recognise_attention(graph: Graph, context: PassContext) -> Graph:
    def objection(match: Match) -> str | None:
        cause = _cause(match, context)
        return cause and f"its attention is not one step: {cause}"

    return Rule(_ATTENTION, lambda editor, match: _rewrite(editor, match, context), objection)(graph, context)


def _parts(match: Match) -> tuple[Sequence[Node], Sequence[Node], str | None]:
    """The nodes before the softmax, those after it and its guard, and that guard."""
    at = match.nodes.index(softmax := match.node("weights"))
    scoring, weighting = match.nodes[1:at], match.nodes[at + 1 : -1]
    if not weighting or weighting[0].op != "where" or weighting[0].operands[2] is not softmax.output:
        return scoring, weighting, None
    if _NAN_GUARD.first_match(match.graph, weighting[0].output):
        return scoring, weighting[1:], "NaN"
    hiding = _HIDING.first_match(match.graph, weighting[0].output)
    if hiding and scoring and _has_hidden(match.graph, scoring[-1], hiding.values["hidden"]):
        return scoring, weighting[1:], "empty rows"
    return scoring, weighting, None


def _has_hidden(graph: Graph, node: Node, hidden: Value) -> bool:
    """Whether the node makes scores minus infinity where `hidden` holds, and it holds for an empty row."""
    if node.op == "where":
        return node.operands[0] is hidden and node.operands[1].scalar() == -math.inf
    empty = _EMPTY_ROW.first_match(graph, hidden)
    return node.op == "add" and empty is not None and empty.values["mask"] in node.operands


def _cause(match: Match, context: PassContext) -> str | None:
    graph, softmax, (scoring, weighting, guard) = match.graph, match.node("weights"), _parts(match)
    if switch := context.backend.switch_against("matmul", "attention"):
        return f"{switch} is set"
    if softmax.attrs["axis"] % softmax.output.rank != softmax.output.rank - 1:
        return f"{softmax.name!r} does not run along the keys"
    if other := next(
        (x.dtype for node in (match.nodes[0], match.nodes[-1]) for x in node.operands if x.dtype != FLOAT32),
        None,
    ):
        return f"it computes in {other}"
    if max(node.output.rank for node in match.nodes) > _MOST_BATCH_AXES + 2:
        return f"it has more than {_MOST_BATCH_AXES} axes of batch and heads"
    if not alike(match.nodes[-1].output.shape[:-1], match.nodes[-2].output.shape[:-1]):
        return "several sets of values share its weights"
    for node, reader in pairwise(match.nodes):
        others = [each for each in graph.readers(node.output) if each is not reader]
        if graph.is_output(node.output):
            return f"the result of {node.last_name!r} is a graph output"
        if len(others) > (node is softmax and guard == "NaN"):
            return f"the result of {node.last_name!r} is also read by {others[-1].name!r}"
        if node.output in reader.operands[1:] and reader is match.nodes[-1]:
            return "its weights are its values too"
    for node in scoring:
        if node.op == "batch_norm" or not (is_rebatching(node) or operations_of(node, context.microkernels)):
            return f"its kernel cannot compute {node.name!r} ({node.op})"
    for node in weighting:
        if node.op not in ("reshape", "mul", "mul_scalar", "div_scalar") or len(set(node.operands)) < len(
            node.operands
        ):
            return f"{node.name!r} does more to the weights than scale them"
    return None


def _rewrite(editor: Editor, match: Match, context: PassContext) -> Value:
    graph, first, last, (scoring, weighting, guard) = (
        match.graph,
        match.nodes[0],
        match.nodes[-1],
        _parts(match),
    )
    scale, scores = 1.0, first.output
    while scoring and (factor := _factor(scoring[0])):
        scale, scores, scoring = scale * factor, scoring[0].output, scoring[1:]

    operands = Operands(editor, context.microkernels, first.output.shape[-2:])
    operands.add_matrices(first, last)
    weights = match.nodes[-2 - len(weighting)].output
    bodies = {"scoring": operands.body(scores, scoring), "weighting": operands.body(weights, weighting)}

    # Written as the next reshape has it, the result can take the layout that a transpose after that wants.
    reader = graph.sole_reader(last.output)
    shape = (
        reader.output.shape
        if reader and is_rebatching(reader) and reader.output.rank <= _MOST_BATCH_AXES + 2
        else last.output.shape
    )
    guards = [
        graph.producer(node.operands[0]) for node in match.nodes if node.op == "where" and guard == "NaN"
    ]
    editor.origins = origins_of([*match.nodes[:-1], *filter(None, guards), *operands.covered, last])
    batches = tuple(batch[1:] if batch else None for batch in (shape[:-2], *operands.batches))
    result = editor("attention", *operands.values, batches=batches, scale=scale, guard=guard, **bodies)
    return result if shape is last.output.shape else editor("reshape", result, shape=last.output.shape)


def _factor(node: Node) -> float | None:
    """If it can move to the queries, and so cost next to nothing."""
    if (
        node.op not in ("mul_scalar", "div_scalar")
        or not 2.0**-16 < abs(scalar := node.attrs["scalar"]) < 2.0**16
    ):
        return None
    return float(np.float32(scalar if node.op == "mul_scalar" else 1 / scalar))
