"""How each operator is written. A composite needs an entry only if spelling it out reads sizes."""

from dnnlfuse.graph.registry import import_declarations

import_declarations(__name__, __path__)
