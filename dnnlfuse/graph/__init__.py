"""The graph language: immutable values and nodes, and the operators that nodes may name."""

from dnnlfuse.graph import operators as operators  # Importing them declares them.
from dnnlfuse.graph.builder import Builder
from dnnlfuse.graph.editor import Editor
from dnnlfuse.graph.graph import Graph, Input, Node, Origin, Output
from dnnlfuse.graph.values import Array, Constant, Shape, TensorType, Value

__all__ = [
    "Array",
    "Builder",
    "Constant",
    "Editor",
    "Graph",
    "Input",
    "Node",
    "Origin",
    "Output",
    "Shape",
    "TensorType",
    "Value",
]
