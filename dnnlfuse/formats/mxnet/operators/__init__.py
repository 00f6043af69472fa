"""MXNet's operators, each translated to canonical ones."""

from dnnlfuse.formats.mxnet.operators import arithmetic, heads, layers, shapes
from dnnlfuse.formats.mxnet.operators.registry import TRANSLATORS

__all__ = ["TRANSLATORS", "arithmetic", "heads", "layers", "shapes"]
