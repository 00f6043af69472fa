"""Every canonical operator, with its type rule, its traits and its NumPy reference."""

from dnnlfuse.graph.registry import import_declarations

import_declarations(__name__, __path__)
