"""The source graph, with the nodes that run as one step gathered in a box."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from dnnlfuse.graph import Graph, Origin, Value

Record = Mapping[str, Any]

_CONVERSIONS = ("reorder", "quantize", "dequantize", "measure_range")


def main_steps(steps: Sequence[Record]) -> dict[str, int]:
    """For each source node, the place of the step that does most of its work. It may take several."""

    def claim(index: int) -> tuple[bool, bool, int, int]:
        step = steps[index]
        return step["engine"] != "view", step["op"] not in _CONVERSIONS, len(step["nodes"]), index

    return {name: index for index in sorted(range(len(steps)), key=claim) for name in steps[index]["nodes"]}


@dataclass(eq=False)
class Box:
    kind: str
    """`input`, `output`, `step`, or `folded` for nodes that need no step."""
    nodes: list[Origin]
    steps: list[int] = field(default_factory=list)
    """Places in the plan. The first is the step that gives the box its colour."""


class Diagram:
    """A plan's steps know source nodes only by name, so nodes that share a name are one node here."""

    def __init__(self, graph: Graph, steps: Sequence[Record]) -> None:
        self.boxes: list[Box] = []
        self.links: dict[tuple[Origin, Origin], None] = {}
        """From each source node to those that read it."""
        self._inputs = {item.value: Origin(item.name, "input") for item in graph.inputs}
        self._outputs = [(value, Origin(name, "output")) for name, value in graph.outputs]
        self._named: dict[str, Origin] = {}
        self._box_of: dict[Origin, Box] = {}
        self._trace(graph, {name for step in steps for name in step["nodes"]})
        for origin in self._inputs.values():
            self._add("input", [origin])
        self._gather(steps)
        self._gather_folded()
        for _, origin in self._outputs:
            self._add("output", [origin])
        self._attach_the_rest(steps)
        self._sort()

    def edges(self) -> dict[tuple[int, int], list[tuple[int, int]]]:
        """Between boxes, by their places in `boxes`. Each has the rows of a node and of its reader."""
        seats = {node: (at, row) for at, box in enumerate(self.boxes) for row, node in enumerate(box.nodes)}
        edges = defaultdict(list)
        for link in self.links:
            (tail, read), (head, reader) = map(seats.__getitem__, link)
            if tail != head:
                edges[tail, head].append((read, reader))
        return dict(edges)

    def has_loop(self) -> bool:
        """Only nodes that share a name can make one."""
        sorter: TopologicalSorter[Origin] = TopologicalSorter()
        for tail, head in self.links:
            if tail != head:
                sorter.add(head, tail)
        try:
            sorter.prepare()
        except CycleError:
            return True
        return False

    def _trace(self, graph: Graph, running: set[str]) -> None:
        """Look through the nodes that we added, and leave out those that only prepare weights."""
        makers: dict[Value, list[Origin]] = {value: [origin] for value, origin in self._inputs.items()}
        for node in graph.nodes:
            read = list(dict.fromkeys(maker for value in node.operands for maker in makers.get(value, ())))
            own = [
                self._named.setdefault(origin.name, origin)
                for origin in node.origins
                if origin.op != "input" and (read or origin.name in running)
            ]
            if own:
                self.links.update(dict.fromkeys([*((maker, own[0]) for maker in read), *pairwise(own)]))
            makers.update(dict.fromkeys(node.outputs, own[-1:] or read))
        for value, output in self._outputs:
            self.links.update(dict.fromkeys((maker, output) for maker in makers.get(value, ())))

    def _gather(self, steps: Sequence[Record]) -> None:
        main = main_steps(steps)
        for index, step in enumerate(steps):
            if box := self._add("step", [node for node in self._nodes_of(step) if main[node.name] == index]):
                box.steps.append(index)

    def _gather_folded(self) -> None:
        """Nodes that feed just one other folded node share its box, as the arithmetic on a shape does."""
        readers = defaultdict(list)
        for tail, head in self.links:
            if tail != head:
                readers[tail].append(head)
        for node in reversed(self._named.values()):
            box, *others = {self._box_of.get(reader) for reader in readers[node]} or {None}
            if box and box.kind == "folded" and not others and node not in self._box_of:
                box.nodes.insert(0, node)
                self._box_of[node] = box
            else:
                self._add("folded", [node])

    def _attach_the_rest(self, steps: Sequence[Record]) -> None:
        """A step that stands for no node, such as a change of layout, goes with the next one that does."""
        own = {box.steps[0]: box for box in self.boxes if box.steps}
        following = own[max(own)] if own else self.boxes[-1]
        for index in reversed(range(len(steps))):
            if index in own:
                following = own[index]
                continue
            if nodes := self._nodes_of(steps[index]):
                following = self._box_of[nodes[0]]
            following.steps.append(index)
        for box in self.boxes:
            box.steps[1:] = sorted(box.steps[1:])

    def _sort(self) -> None:
        """Into the order of running. A folded node comes after the last box that it reads."""
        when = {box: box.steps[0] if box.kind == "step" else -1 for box in self.boxes}
        for tail, head in self.links:
            if (box := self._box_of[head]).kind == "folded":
                when[box] = max(when[box], when[self._box_of[tail]])
        seen = {node: index for index, node in enumerate(self._named.values())}
        self.boxes.sort(
            key=lambda box: (
                box.kind == "output",
                when[box],
                box.kind == "folded" and 1 + seen[box.nodes[-1]],
            )
        )

    def _nodes_of(self, step: Record) -> list[Origin]:
        return [self._named[name] for name in step["nodes"] if name in self._named]

    def _add(self, kind: str, nodes: Sequence[Origin]) -> Box | None:
        """A box for those of the nodes that have none yet."""
        if not (free := [node for node in dict.fromkeys(nodes) if node not in self._box_of]):
            return None
        self.boxes.append(box := Box(kind, free))
        self._box_of.update(dict.fromkeys(free, box))
        return box
