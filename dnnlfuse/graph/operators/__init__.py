"""Every canonical operator, with its type rule and its NumPy reference. Each module here declares some."""

from dnnlfuse.graph.operators.registry import OPERATORS, Composite, Operator, import_declarations, primitive

__all__ = ["OPERATORS", "Composite", "Operator", "primitive"]

import_declarations(__name__, __path__)
