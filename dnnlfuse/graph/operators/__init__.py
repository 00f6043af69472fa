"""Every canonical operator, with its type rule and its NumPy reference."""

from dnnlfuse.graph.operators import arithmetic, layers, normalization, quantized, shapes
from dnnlfuse.graph.operators.registry import OPERATORS, Composite, Operator, primitive

__all__ = [
    "OPERATORS",
    "Composite",
    "Operator",
    "arithmetic",
    "layers",
    "normalization",
    "primitive",
    "quantized",
    "shapes",
]
