"""Fuse a trained network, and run it on oneDNN."""

from dnnlfuse import sym
from dnnlfuse.errors import Error, FormatError, InputError, UnsupportedError
from dnnlfuse.graph.operators.custom import register_operator
from dnnlfuse.loading import load
from dnnlfuse.model import Model
from dnnlfuse.quantization import quantize_model
from dnnlfuse.quantize_dispatch import quantize_net

__version__ = "0.2.0"

__all__ = [
    "Error",
    "FormatError",
    "InputError",
    "Model",
    "UnsupportedError",
    "load",
    "quantize_model",
    "quantize_net",
    "register_operator",
    "sym",
]
