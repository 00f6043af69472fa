"""Models written directly in canonical operators, to test a kernel apart from any front end."""

from typing import Any

import numpy as np

import dnnlfuse
from dnnlfuse.backends import Backend
from dnnlfuse.graph import Builder, Graph, Input, Origin, Output, TensorType, Value
from dnnlfuse.runtime.settings import Settings


class Sketch(Builder):
    """Nodes are named after their operators, and values know their types, so composites can be written."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.feeds: dict[str, np.ndarray] = {}
        self._inputs: list[Input] = []

    def input(self, *shape: int, dtype: str = "float32") -> Value:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.rng.standard_normal(shape).astype(dtype)
        self._inputs.append(Input(name, Value(TensorType.of(self.feeds[name])), np.dtype(dtype)))
        return self._inputs[-1].value

    def random(self, *shape: int, scale: float = 1.0, dtype: str = "float32") -> Value:
        return self.constant(scale * self.rng.standard_normal(shape), dtype)

    def add(self, op: str, *arguments: Any, **keywords: Any) -> tuple[Value, ...]:
        self.origins = (Origin(op, op),)
        return super().add(op, *arguments, **keywords)

    def graph(self, *outputs: Value) -> Graph:
        named = tuple(Output(f"y{index}", value) for index, value in enumerate(outputs))
        return Graph(tuple(self._inputs), tuple(self.nodes), named)

    def model(self, *outputs: Value, threads: int = 2, **settings: Any) -> dnnlfuse.Model:
        return dnnlfuse.Model(self.graph(*outputs), Settings(Backend.named("ONEDNN"), threads, **settings))
