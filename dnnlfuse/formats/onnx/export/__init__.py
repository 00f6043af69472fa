"""Writing a graph as standard ONNX."""

from dnnlfuse.formats.onnx.export import operators
from dnnlfuse.formats.onnx.export.saving import save

__all__ = ["operators", "save"]
