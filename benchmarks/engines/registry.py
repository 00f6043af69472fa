"""Every engine, by name. A process that runs just one need not import this."""

from benchmarks.engines.base import Engine
from benchmarks.engines.dnnlfuse import DnnlfuseEngine
from benchmarks.engines.mxnet import MXNetEngine
from benchmarks.engines.onnxruntime import OnnxRuntimeEngine
from benchmarks.engines.openvino import OpenVinoEngine

ENGINES: dict[str, type[Engine]] = {
    "dnnlfuse": DnnlfuseEngine,
    "mxnet": MXNetEngine,
    "onnxruntime": OnnxRuntimeEngine,
    "openvino": OpenVinoEngine,
}
