"""Looking at the results of a model's steps, without undoing any of its fusions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from dnnlfuse.diagnostics.workload import Workload
from dnnlfuse.graph import Array, Graph, Input, Node, Origin, Value
from dnnlfuse.graph.affine import Affine
from dnnlfuse.graph.operators.quantized import dequantize
from dnnlfuse.graph.queries import sums_products
from dnnlfuse.graph.registry import OPERATORS
from dnnlfuse.graph.specialize import folded, specialize
from dnnlfuse.runtime.program import Program

Name = tuple[Origin, int]
"""A source node, and how many results of that name came before. Files do repeat names."""

# Their results say nothing new, or are not on the scale of the real numbers.
_UNWATCHED = frozenset(
    {"identity", "checked", "quantize", "quantize_like_zero_point", "dequantize", "measure_range"}
)


def named_results(graph: Graph) -> dict[Name, Value]:
    """What each source node gives to the others."""
    results: dict[Name, Value] = {}
    earlier: Counter[Origin] = Counter()
    for node in graph.nodes:
        if node.origins and node.op not in _UNWATCHED and _leaves(graph, node.output, node.origins[-1]):
            results[node.origins[-1], earlier[node.origins[-1]]] = node.output
            earlier[node.origins[-1]] += 1
    return results


def _leaves(graph: Graph, value: Value, origin: Origin) -> bool:
    """Whether anything but this source node reads it. Nodes that quantization added are looked through."""
    return graph.is_output(value) or any(
        origin not in reader.origins if reader.origins else _leaves(graph, reader.output, origin)
        for reader in graph.readers(value)
    )


def _is_layer(node: Node) -> bool:
    """A convolution that only scales each channel is none: int8 makes those out of BatchNorms."""
    weight = node.operands[1].known_type if node.op == "conv" else None
    return sums_products(node) and not (weight and weight.size == node.attrs.get("groups", 1))


class Probes:
    """The results with which the steps of a model's own plan end."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.graph = workload, folded(workload.program.graph)
        self._steps: dict[Origin, set[int]] = defaultdict(set)
        for position, step in enumerate(workload.program.plan_for(*workload.shapes.values()).steps):
            only_moves = step.engine == "view" or (
                step.op in OPERATORS and OPERATORS[step.op].traits.rearranges
            )
            for origin in () if only_moves else step.origins:
                self._steps[origin].add(position)
        typed = specialize(self.graph, workload.types).nodes
        self._layers = {node.origins[0] for node in typed if _is_layer(node) and node.origins}
        for position, node in enumerate(typed, 1):  # What is planned during the call is taken node by node.
            for origin in node.origins if node.output.known_type is None else ():
                self._steps[origin].add(-position)
        self._order = {node: position for position, node in enumerate(self.graph.nodes)}
        self.gains: Mapping[Value, Affine] = {}
        """Factors and shifts that some results carry in this model alone, and that `watch` takes out."""
        self.results = {
            name: value
            for name, value in named_results(self.graph).items()
            if self.graph.is_output(value) or self._ends_a_step(self.producer(value))
        }

    def producer(self, value: Value) -> Node:
        node = self.graph.producer(value)
        assert node is not None
        return node

    def kind(self, value: Value) -> str:
        """What made it. Files spell a layer in many ways, with its bias or BatchNorm apart or folded in."""
        node = self.producer(value)
        while node.op in ("add", "batch_norm"):
            computed = [self.graph.producer(x) for x in node.operands if not x.constant]
            if len(computed) != 1 or computed[0] is None:
                break
            node = computed[0]
        return "layer" if self._layers.intersection(node.origins) else self.producer(value).op

    def watch(self, values: Collection[Value], given: Mapping[Value, Array] = {}) -> dict[Value, Array]:
        """These values as real numbers. Whatever reads one of those `given` gets that array instead."""
        fed = {value: Value() for value in given}
        nodes = [
            replace(node, inputs=tuple(value and fed.get(value, value) for value in node.inputs))
            for node in self.graph.nodes
        ]
        rounders = {value: self._rounder(value) for value in values}
        taps = {value: value for value in values}
        for value, rounder in rounders.items():
            if rounder and value in fed:
                nodes.append(replace(rounder, outputs=(Value(),)))
            if rounder:
                taps[value] = nodes[-1].output if value in fed else rounder.output
        inputs = (*self.graph.inputs, *(Input("", fed[value], array.dtype) for value, array in given.items()))
        graph = replace(self.graph, inputs=inputs, nodes=tuple(nodes)).returning(taps.values())
        gains = self.gains
        scaled = (
            (x * gains[v].scale + gains[v].shift).astype(x.dtype) if v in gains else x
            for v, x in given.items()
        )
        feeds = [*self.workload.arrays, *(np.require(array, None, ["C", "A"]) for array in scaled)]
        arrays = Program(graph, self.workload.program.settings).run(feeds) if taps else []
        found = {value: _real(array, rounders[value]) for value, array in zip(taps, arrays, strict=True)}
        return {v: (x - gains[v].shift) / gains[v].scale if v in gains else x for v, x in found.items()}

    def covered(self, value: Value, watched: Collection[Value]) -> list[Node]:
        """The nodes that lie between `value` and the watched values before it, in order."""
        found, pending = {self.producer(value)}, [self.producer(value)]
        while pending:
            for operand in pending.pop().operands:
                if operand not in watched and (node := self.graph.producer(operand)) and node not in found:
                    found.add(node)
                    pending.append(node)
        return sorted((n for n in found if n.origins and n.op not in _UNWATCHED), key=self._order.__getitem__)

    def head(self, nodes: list[Node]) -> Node:
        """Of covered nodes, that by which the last one's step is known."""
        together = [node for node in nodes if self._steps_of(node) & self._steps_of(nodes[-1])] or nodes[-1:]
        return next((node for node in together if node.origins[0] in self._layers), together[0])

    def depths(self) -> dict[Value, int]:
        """How many layers each value depends on, which is the same however a file spells the network."""
        bits = {origin: 1 << index for index, origin in enumerate(self._layers)}
        above: dict[Value, int] = defaultdict(int)
        for node in self.graph.nodes:
            layers = bits.get(node.origins[0], 0) if node.origins else 0
            for operand in node.operands:
                layers |= above[operand]
            above |= dict.fromkeys(node.outputs, layers)
        return {value: layers.bit_count() for value, layers in above.items()}

    def _steps_of(self, node: Node) -> set[int]:
        return {position for origin in node.origins for position in self._steps.get(origin, ())}

    def _ends_a_step(self, node: Node) -> bool:
        steps, pending, seen = self._steps_of(node), [node.output], set[Node]()
        while steps and pending:
            value = pending.pop()
            if self.graph.is_output(value):
                return True
            for reader in set(self.graph.readers(value)) - seen:
                seen.add(reader)
                if reader.op == "quantize" or not (theirs := self._steps_of(reader)):
                    pending += reader.outputs  # A view, a rounding, or a node that a pass removed.
                elif steps.isdisjoint(theirs):
                    return True
        return False

    def _rounder(self, value: Value) -> Node | None:
        """Where a step writes codes, those are watched: asking for floats would change the step."""
        reader = self.graph.sole_reader(value)
        is_fixed = reader and reader.op == "quantize" and all(part.constant for part in reader.operands[1:])
        return reader if is_fixed else None


def _real(array: Array, rounder: Node | None) -> Array:
    if rounder is None:
        return array
    scale, zero_point = (part.array() for part in rounder.operands[1:])
    return dequantize(array, scale, zero_point, axis=rounder.attrs.get("axis", 1))
