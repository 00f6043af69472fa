"""The packed lists that a loop only appends to.

Its rounds need not see such a list. Each can start from an empty one, and what they give is joined once at
the end, so that the list is not copied in every round.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dnnlfuse.graph.graph import Graph, Node
from dnnlfuse.graph.operators.tensor_lists import UNLIKE_ITEMS
from dnnlfuse.graph.values import Array


def growing_states(body: Graph, states: int) -> list[int]:
    """For each such list, the index of its elements among the states. Its table is the next state."""
    found = []
    for at in range(states - 1):
        inserts: list[Node] = []  # Without one, these may be any two states that the body hands on.
        if _place_after_appending(body, 2 + at, inserts) == 1 + at and inserts:
            found.append(at)
    return found


def _place_after_appending(graph: Graph, start: int, inserts: list[Node]) -> int | None:
    """Where the list at this input lies among the outputs, if it has no use but these `inserts`."""
    pair = tuple(item.value for item in graph.inputs[start : start + 2])
    results = [value for _, value in graph.outputs]
    while len(pair) == 2 and (node := graph.sole_reader(pair[0])) and node is graph.sole_reader(pair[1]):
        at = node.inputs.index(pair[0])
        if node.optional(at + 1) is not pair[1] or (place := _place_in_results(node, at, inserts)) is None:
            return None
        pair = node.outputs[place : place + 2]
    if len(pair) < 2 or any(graph.readers(value) or results.count(value) != 1 for value in pair):
        return None
    place = results.index(pair[0])
    return place if results.index(pair[1]) == place + 1 else None


def _place_in_results(node: Node, at: int, inserts: list[Node]) -> int | None:
    if node.op == "list_insert" and at == 0 and not node.optional(3):
        inserts.append(node)
        return 0
    if node.op == "if" and at:
        first, second = (
            _place_after_appending(node.attrs[key], at - 1, inserts) for key in ("then", "otherwise")
        )
        return first if first == second else None
    if node.op == "loop" and 2 <= at <= node.attrs["states"]:
        return at - 2 if _place_after_appending(node.attrs["body"], at, inserts) == at - 1 else None
    return None


def joined_lists(lists: Sequence[Sequence[Array]]) -> list[Array]:
    """One packed list with the items of all these."""
    filled = [(elements, table) for elements, table in lists if len(table)] or lists[:1]
    if len({(elements.dtype, table.shape[1]) for elements, table in filled}) > 1:
        raise NotImplementedError(UNLIKE_ITEMS)
    return [np.concatenate(parts) for parts in zip(*filled, strict=True)]
