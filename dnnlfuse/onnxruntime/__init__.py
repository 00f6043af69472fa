"""The part of ONNX Runtime that CPU inference uses, as in `import dnnlfuse.onnxruntime as ort`."""

from typing import Any

from dnnlfuse.onnxruntime import capi
from dnnlfuse.onnxruntime.binding import IOBinding
from dnnlfuse.onnxruntime.environment import (
    VERSION,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from dnnlfuse.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from dnnlfuse.onnxruntime.session import InferenceSession
from dnnlfuse.onnxruntime.signature import ModelMetadata, NodeArg
from dnnlfuse.onnxruntime.values import OrtValue

__version__ = VERSION

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"dnnlfuse.onnxruntime has no {name!r}: it offers only what ONNX Runtime's CPU inference uses"
    )
