"""The runtimes that race, each in its fastest configuration for one caller."""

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
