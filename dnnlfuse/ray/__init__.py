"""Batch inference and calibration on Ray Data. This needs the extra `ray`."""

import importlib.util

if importlib.util.find_spec("ray") is None:
    raise ModuleNotFoundError(
        "dnnlfuse.ray needs Ray: run `pip install 'ray[data]'`, or install dnnlfuse's extra `ray`", name="ray"
    )

from dnnlfuse.ray.predictor import Predictor
from dnnlfuse.ray.quantization import quantize_net

__all__ = ["Predictor", "quantize_net"]
