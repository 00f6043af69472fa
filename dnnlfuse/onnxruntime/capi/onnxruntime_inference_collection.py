"""Where ONNX Runtime defines its session."""

from dnnlfuse.onnxruntime.binding import IOBinding
from dnnlfuse.onnxruntime.session import InferenceSession
from dnnlfuse.onnxruntime.values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
