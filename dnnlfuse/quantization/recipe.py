"""What calibration found, and writing it into the graph as quantize and dequantize nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dnnlfuse.graph import Array, Builder, Graph, Node, Origin, Output, Value
from dnnlfuse.graph.operators.quantized import INT32, covering
from dnnlfuse.graph.values import FLOAT32
from dnnlfuse.quantization.placement import Placer
from dnnlfuse.quantization.ranges import Range
from dnnlfuse.quantization.rounding import Int8Weight


@dataclass(frozen=True)
class Recipe:
    placer: Placer
    weights: Mapping[Node, Int8Weight]
    """For every layer that may compute in int8."""
    ranges: Mapping[Value, Range] | None
    """None to measure them at each call."""
    dtype: str

    def graph_with(self, layers: Iterable[Node]) -> Graph:
        """The graph in which just these layers compute in int8."""
        graph, placement = self.placer.graph, self.placer.place(layers)
        stored = placement.stored if self.ranges is not None else frozenset()
        chosen, build = set(placement.layers), Builder()
        new: dict[Value, Value] = {}
        rounded: dict[Value, Value] = {}

        def through_codes(value: Value) -> Value:
            if value not in rounded:
                rounded[value] = self.through_codes(build, value, new.get(value, value))
            return rounded[value]

        for item in graph.inputs:
            new[item.value] = _with_fixed_rank(build, graph, item.name, item.value)
        for node in graph.nodes:
            inputs = [through_codes(v) if v in stored else v and new.get(v, v) for v in node.inputs]
            if node in chosen:
                new[node.output] = self.int8_layer(build, node, through_codes(node.operands[0]))
            else:
                build.origins = node.origins
                results = build.record(node.op, inputs, node.attrs, [value.type for value in node.outputs])
                new.update(zip(node.outputs, results, strict=True))
        outputs = tuple(Output(name, new.get(value, value)) for name, value in graph.outputs)
        return replace(graph, nodes=tuple(build.nodes), outputs=outputs).pruned()

    def through_codes(self, build: Builder, original: Value, x: Value) -> Value:
        """`x` after rounding to the codes that were chosen for `original`."""
        build.origins = ()
        if self.ranges is None:
            parameters = build.add("measure_range", [x], {"dtype": self.dtype}, outputs=2)
        else:
            scale, zero_point = covering(*self.ranges[original], self.dtype)
            parameters = build.constant(scale, FLOAT32), build.constant(zero_point, INT32)
        return build("dequantize", build("quantize", x, *parameters, dtype=self.dtype), *parameters)

    def int8_layer(self, build: Builder, layer: Node, x: Value) -> Value:
        arrays = list(self.weights[layer])
        if self.ranges is not None:
            arrays[2] = _in_whole_steps(
                arrays[2], covering(*self.ranges[layer.operands[0]], self.dtype)[0] * arrays[1]
            )
        codes, scales, bias = map(build.constant, arrays)
        build.origins = ()
        weight = build("dequantize", codes, scales, build.constant(np.zeros((), INT32)), axis=0)
        build.origins = layer.origins
        return build(layer.op, x, weight, bias, **layer.attrs)


def _in_whole_steps(bias: Array, steps: Array) -> Array:
    """Other runtimes hold the bias as an int32. With ours rounded alike, an export gives our answers."""
    with np.errstate(all="ignore"):
        rounded = np.rint(bias / steps) * steps
    return np.where(np.isfinite(rounded), rounded, bias)


def _with_fixed_rank(build: Builder, graph: Graph, name: str, x: Value) -> Value:
    """What was folded along an axis at the calibration data's rank could be wrong at another."""
    if all(reader.op == "flatten" for reader in graph.readers(x)):
        return x
    build.origins = (Origin(name, "input"),)
    return build.record("checked", [x], {"role": "feed", "shape": (None,) * x.rank}, [x.type])[0]
