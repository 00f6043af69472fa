"""What calibration found, and writing it into the graph as quantize and dequantize nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dnnlfuse.graph import Builder, Graph, Node, Origin, Output, Value
from dnnlfuse.graph.operators.quantized import INT32
from dnnlfuse.quantization.block_rounding import BlockWeight
from dnnlfuse.quantization.encoding import Encoding
from dnnlfuse.quantization.gain_folding import with_gains_in_writers
from dnnlfuse.quantization.observer import Observer
from dnnlfuse.quantization.placement import Placement, data_of
from dnnlfuse.quantization.rounding import Int8Weight, in_whole_steps


@dataclass(frozen=True)
class Recipe:
    """For one graph: a model, a branch or a loop's body."""

    graph: Graph
    place: Callable[[Iterable[Node]], Placement]
    observer: Observer
    weights: Mapping[Node, Int8Weight]
    """For every layer that may compute in int8."""
    encodings: Mapping[Value, Encoding] | None
    """None to measure the ranges at each call."""
    dtype: str
    blocks: Mapping[Node, Mapping[int, BlockWeight]]
    """For every node whose weights alone may be rounded, by their places among its inputs."""
    reasons: Mapping[Node, str]
    """Why each other node with weights stays in float, in this graph or in a body that has no recipe."""
    bodies: Mapping[Node, Mapping[str, Recipe]]
    """By the attributes that hold them."""

    def with_bodies(self) -> Iterator[Recipe]:
        yield self
        for recipes in self.bodies.values():
            for recipe in recipes.values():
                yield from recipe.with_bodies()

    @property
    def candidates(self) -> list[Node]:
        """All that may be quantized, here or in a body."""
        return [
            node
            for recipe in self.with_bodies()
            for node in recipe.graph.nodes
            if node in recipe.weights or node in recipe.blocks
        ]

    def graph_with(self, chosen: Collection[Node]) -> Graph:
        """The graph in which just these candidates are quantized."""
        graph, build = self.graph, Builder()
        placement = self.place(layer for layer in self.weights if layer in chosen)
        encodings = self.encodings or {}
        carriers = {node for group in placement.groups for node in group.carriers if encodings}
        new = {item.value: _with_fixed_rank(build, graph, item.name, item.value) for item in graph.inputs}
        rounded: dict[Value, Value] = {}

        def as_codes(value: Value) -> Value:
            if value not in rounded:
                rounded[value] = self.through_codes(build, value, new.get(value, value))
            return rounded[value]

        def operand(node: Node, value: Value) -> Value:
            if node in carriers and value in data_of(node):
                return as_codes(value)
            has_plain_codes = (
                value in placement.stored and value in encodings and encodings[value].keeps_values
            )
            return as_codes(value) if has_plain_codes else new.get(value, value)

        for node in graph.nodes:
            inputs = [value and operand(node, value) for value in node.inputs]
            if node in self.weights and node in chosen:
                results: Sequence[Value] = [self._int8_layer(build, node, as_codes(node.operands[0]))]
            elif node in chosen:
                results = self.twin(build, node, inputs)
            else:
                bodies = {key: body.graph_with(chosen) for key, body in self.bodies.get(node, {}).items()}
                results = copied(build, replace(node, attrs={**node.attrs, **bodies}), inputs)
            new.update(zip(node.outputs, results, strict=True))
            for value in node.outputs if node in carriers else ():  # It has its gains and shifts already.
                if value in placement.stored:
                    new[value] = rounded[value] = self._rounded(build, value, new[value])
        outputs = tuple(Output(name, new.get(value, value)) for name, value in graph.outputs)
        return with_gains_in_writers(replace(graph, nodes=tuple(build.nodes), outputs=outputs).pruned())

    def twin(self, build: Builder, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
        """A candidate in its quantized form, on float inputs."""
        if node in self.weights:
            assert inputs[0]
            return [self._int8_layer(build, node, self.through_codes(build, node.operands[0], inputs[0]))]
        build.origins = ()
        weights = {place: weight.written(build) for place, weight in self.blocks[node].items()}
        return copied(build, node, [weights.get(place, value) for place, value in enumerate(inputs)])

    def through_codes(self, build: Builder, original: Value, x: Value) -> Value:
        """`x` in the encoding that was chosen for `original`."""
        build.origins = ()
        return self._rounded(
            build, original, self.encodings[original].spread(build, x) if self.encodings else x
        )

    def _rounded(self, build: Builder, original: Value, x: Value) -> Value:
        build.origins = ()
        parameters = (
            self.encodings[original].parameters(build)
            if self.encodings
            else build.add("measure_range", [x], {"dtype": self.dtype}, outputs=2)
        )
        return build("dequantize", build("quantize", x, *parameters, dtype=self.dtype), *parameters)

    def _int8_layer(self, build: Builder, layer: Node, x: Value) -> Value:
        codes, scales, bias = self.weights[layer]
        if self.encodings:
            bias = in_whole_steps(bias, self.encodings[layer.operands[0]].scale * scales)
        build.origins = ()
        parts = map(build.constant, (codes, scales, np.zeros((), INT32)))
        weight, build.origins = build("dequantize", *parts, axis=0), layer.origins
        return build(layer.op, x, weight, build.constant(bias), **layer.attrs)


def copied(build: Builder, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    """A composite stays one, and so still takes any sizes."""
    build.origins = node.origins
    return build.record(node.op, inputs, node.attrs, [value.known_type for value in node.outputs])


def _with_fixed_rank(build: Builder, graph: Graph, name: str, x: Value) -> Value:
    """What was folded along an axis at the calibration data's rank could be wrong at another."""
    has_no_axes = not x.known_type or (x.dtype == bool and x.type.size == 1)
    if has_no_axes or all(reader.op == "flatten" for reader in graph.readers(x)):
        return x
    build.origins = (Origin(name, "input"),)
    return build.record("checked", [x], {"role": "feed", "shape": (None,) * x.rank}, [x.type])[0]
