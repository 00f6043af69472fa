"""ONNX's operators, each translated to canonical ones. Each module here declares some."""

from dnnlfuse.formats.onnx.operators.registry import TRANSLATORS
from dnnlfuse.graph.registry import import_declarations

__all__ = ["TRANSLATORS"]

import_declarations(__name__, __path__)
