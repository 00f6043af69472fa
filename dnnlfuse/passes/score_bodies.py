"""The operands of an attention node, and the bodies that it runs on its scores."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from dnnlfuse.graph import Builder, Editor, Graph, Node, Shape, TensorType, Value
from dnnlfuse.graph.graph import Input, Output
from dnnlfuse.graph.operators.joining import broadcast
from dnnlfuse.selectors.operations import operations_of
from dnnlfuse.sizes import alike, example

_MOST_MASK_NODES = 10
_MOST_MATRIX_AXES = 6


def is_rebatching(node: Node) -> bool:
    """Whether it is a reshape that leaves each matrix as it is."""
    if node.op != "reshape" or min(node.operands[0].rank, node.output.rank) < 2:
        return False
    before, after = node.operands[0].shape[-2:], node.output.shape[-2:]
    return alike(before[1], after[1]) and example(before) == example(after) and before == after


class Operands:
    """Each comes with the batch to which its leading axes broadcast."""

    def __init__(self, editor: Editor, microkernels: Container[str], scores: Shape) -> None:
        self._editor, self._graph, self._microkernels, self._scores = (
            editor,
            editor.graph,
            microkernels,
            scores,
        )
        self.values: list[Value] = []
        self.batches: list[Shape] = []
        self.covered: list[Node] = []
        """The nodes that a body computes again."""
        self._masks: dict[tuple[Value, Shape], Value] = {}
        """What stands for each in the bodies."""

    def add_matrices(self, first: Node, last: Node) -> None:
        """The queries, the keys and the values of these two products."""
        (query, key), batch, self._editor.origins = first.operands, first.output.shape[:-2], ()
        factors: list[Value] = []
        sources = (
            self._source(key, batch, True, factors),
            self._source(last.operands[1], last.output.shape[:-2], False),
        )
        for factor in factors:
            query = self._editor(
                "mul", query, self._editor("reshape", factor, shape=()) if factor.rank > 1 else factor
            )
        self._add(broadcast(self._editor, query, (*batch, *query.shape[-2:])), batch)
        for source in sources:
            self._add(*source)

    def _source(
        self, x: Value, batch: Shape, transposed: bool, factors: list[Value] | None = None
    ) -> tuple[Value, Shape]:
        """From before any reshape of the batch, which would copy the keys that several heads share.

        It looks past a scale that is computed from sizes too, and adds that to `factors`.
        """
        while alike(x.shape[:-2], batch) and (node := self._graph.producer(x)):
            if _swaps_last_axes(node):
                transposed = not transposed
            elif (
                factors is not None
                and node.op == "mul"
                and self._is_of_sizes(node.operands[1])
                and node.operands[0].type == x.type
            ):
                factors.append(node.operands[1])
            elif not is_rebatching(node) or node.operands[0].rank > _MOST_MATRIX_AXES:
                break
            x, batch = node.operands[0], node.operands[0].shape[:-2]
            self.covered.append(node)
        return self._editor("transpose_matrices", x) if transposed else x, batch

    def _is_of_sizes(self, number: Value) -> bool:
        while alike(number.type.size, 1) and (node := self._graph.producer(number)):
            if len(node.operands) != 1:
                return node.op == "sizes"
            number = node.operands[0]
        return False

    def body(self, start: Value, nodes: Sequence[Node]) -> Graph:
        """What `nodes` do to `start`. Its values have types but no shapes."""
        build, first = Builder(), _bare(start)
        current, latest = start, first
        for node in nodes:
            if node.op != "reshape" and not _adds_nothing(node, current):
                batch = node.output.shape[:-2]
                inputs = [latest if x is current else self._mask(build, x, batch) for x in node.operands]
                latest = build(node.op, *inputs, **node.attrs)
            current = node.output
        inputs_ = tuple(Input("", value, value.dtype) for value in (first, *self._masks.values()))
        return Graph(inputs_, tuple(build.nodes), (Output("", latest),))

    def _add(self, value: Value, batch: Shape) -> None:
        self.values.append(value)
        self.batches.append(batch)

    def _mask(self, build: Builder, mask: Value, batch: Shape) -> Value:
        """One that is made of rows and columns is made again for each block, and so never stored."""
        nodes, made = self._makers(mask), dict[Value, Value]()
        for node in nodes:
            inputs = [made.get(x) or self._operand(x, batch) for x in node.operands]
            is_view = node.op in ("reshape", "broadcast_to")
            made[node.output] = inputs[0] if is_view else build(node.op, *inputs, **node.attrs)
        self.covered += nodes
        return made.get(mask) or self._operand(mask, batch)

    def _makers(self, mask: Value) -> list[Node]:
        """In order. None, unless they start from nothing as large as the scores."""
        found, waiting = dict[Node, None](), [mask]
        for value in waiting:
            if not self._is_full(value):
                continue
            node = self._graph.producer(value)
            if not node or len(found) == _MOST_MASK_NODES or not self._may_repeat(node):
                return []
            found[node] = None
            waiting += node.operands
        return sorted(found, key=self._graph.position)

    def _is_full(self, value: Value) -> bool:
        is_matrix = not any(alike(size, 1) for size in self._scores) and alike(value.shape[-2:], self._scores)
        return is_matrix and not (value.constant and 1 in _compact(value.array()).shape[-2:])

    def _may_repeat(self, node: Node) -> bool:
        if node.op == "reshape":
            x = node.operands[0]
            return alike(node.output.shape, (1,) * (node.output.rank - x.rank) + x.shape)
        return node.op not in ("quantize", "batch_norm") and bool(operations_of(node, self._microkernels))

    def _operand(self, value: Value, batch: Shape) -> Value:
        if (value, batch) not in self._masks:
            self._masks[value, batch] = _bare(value)
            self._add(self._editor.constant(_compact(value.array())) if value.constant else value, batch)
        return self._masks[value, batch]


def _bare(value: Value) -> Value:
    return Value(TensorType((), value.dtype))


def _swaps_last_axes(node: Node) -> bool:
    if node.op != "transpose":
        return False
    rank = node.output.rank
    axes = [axis % rank for axis in node.attrs.get("axes") or range(rank)[::-1]]
    return axes == [*range(rank - 2), rank - 1, rank - 2]


def _adds_nothing(node: Node, scores: Value) -> bool:
    other = node.other_operand(scores) if node.op == "add" else scores
    return bool(other.constant) and not _compact(other.array()).any()


def _compact(array: np.ndarray[Shape, np.dtype[np.generic]]) -> np.ndarray[Shape, np.dtype[np.generic]]:
    """With one element along each axis that only repeats."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        if not array.strides[axis] or (array == first).all():
            array = first
    return array
