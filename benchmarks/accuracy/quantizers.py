"""Who is compared: dnnlfuse with its defaults, and each peer in every form that may be its best."""

from benchmarks import machine
from benchmarks.engines.mxnet import MXNetEntropyEngine
from benchmarks.engines.onnxruntime import OnnxRuntimeExactEngine, OnnxRuntimeReducedRangeEngine
from benchmarks.engines.openvino import OpenVinoOverflowFixEngine
from benchmarks.engines.registry import ENGINES, Engine

_VARIANTS: dict[str, dict[str, type[Engine]]] = {"mxnet": {"entropy": MXNetEntropyEngine}}
_CURES_FOR_SATURATION: dict[str, dict[str, type[Engine]]] = {
    "onnxruntime": {
        "reduce_range": OnnxRuntimeReducedRangeEngine,
        "x64quantprecision": OnnxRuntimeExactEngine,
    },
    "openvino": {"overflow fix": OpenVinoOverflowFixEngine},
}


def quantizers(engines: list[str]) -> dict[str, type[Engine]]:
    """Label each of these engines, and each variant of it that suits this CPU."""
    cures = {} if machine.has_vnni() else _CURES_FOR_SATURATION
    found = {}
    for name in engines:
        variants = _VARIANTS.get(name, {}) | cures.get(name, {})
        found[name] = ENGINES[name]
        found |= {f"{name}, {setting}": engine for setting, engine in variants.items()}
    return found
