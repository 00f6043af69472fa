"""ONNX Runtime's CPU provider, with every graph optimization."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.engines.base import failing_as_unreadable
from benchmarks.workload import Feeds, Workload

_ERRORS_ONLY = 3
_FIRST_WITH_CHANNEL_SCALES = 13


class OnnxRuntimeEngine:
    reads_checkpoints = False
    reduce_range = False
    exact_products = False

    def __init__(self, workload: Workload) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = workload.threads, _ERRORS_ONLY
        if self.exact_products:
            options.add_session_config_entry("session.x64quantprecision", "1")
        is_int8 = workload.precision == "int8"
        with failing_as_unreadable(is_int8):
            model = _quantize(workload, self.reduce_range) if is_int8 else workload.onnx_file
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        return self._session.run(None, feeds)


class OnnxRuntimeReducedRangeEngine(OnnxRuntimeEngine):
    """Weights of 7 bits, whose products cannot saturate on a CPU without VNNI."""

    reduce_range = True


class OnnxRuntimeExactEngine(OnnxRuntimeEngine):
    """Weights of 8 bits, on slower kernels that do not saturate on a CPU without VNNI."""

    exact_products = True


def _quantize(workload: Workload, reduce_range: bool) -> bytes:
    """Return the serialized int8 model."""
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        folded, quantized = Path(folder, "folded.onnx"), Path(folder, "quantized.onnx")
        # Unless BatchNorm is folded first, it stays in float between the int8 convolutions.
        quantization.quant_pre_process(
            _with_channel_scales(workload.onnx_file, Path(folder)), folded, skip_symbolic_shape=True
        )
        quantization.quantize_static(
            folded,
            quantized,
            _CalibrationReader(workload.calibration),
            per_channel=True,
            reduce_range=reduce_range,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        return quantized.read_bytes()


def _with_channel_scales(file: Path, folder: Path) -> Path:
    """The file, in an opset that has a scale for each channel."""
    import onnx

    model = onnx.load(file)
    if next(entry.version for entry in model.opset_import if not entry.domain) >= _FIRST_WITH_CHANNEL_SCALES:
        return file
    onnx.save(onnx.version_converter.convert_version(model, _FIRST_WITH_CHANNEL_SCALES), folder / file.name)
    return folder / file.name


class _CalibrationReader:
    """Batches, in the form that ONNX Runtime's calibrator pulls them."""

    def __init__(self, batches: Iterable[Feeds]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> Feeds | None:
        return next(self._batches, None)
