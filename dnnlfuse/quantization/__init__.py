"""Turning a float model into one with quantize and dequantize nodes, which the fuser then absorbs."""

from dnnlfuse.quantization.api import quantize_model, quantize_net

__all__ = ["quantize_model", "quantize_net"]
