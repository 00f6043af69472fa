"""OpenVINO's CPU plug-in, with static shapes and its latency hint; NNCF quantizes for it."""

import contextlib
import io
import sys
from typing import Any

import numpy as np

from benchmarks.workload import Workload


class OpenVinoEngine:
    reads_checkpoints = False

    def __init__(self, workload: Workload) -> None:
        # OpenVINO and NNCF both report usage through this package, and go without if it fails to import.
        sys.modules["openvino_telemetry"] = None
        import openvino

        core = openvino.Core()
        model = core.read_model(workload.onnx_file)
        model.reshape({name: list(feed.shape) for name, feed in workload.feeds.items()})
        if workload.precision == "int8":
            model = _quantize(model, workload)
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": workload.threads,
            "INFERENCE_PRECISION_HINT": "f32",  # Otherwise it silently uses bf16 where the CPU has it.
        }
        self._request = core.compile_model(model, "CPU", settings).create_infer_request()
        self._feeds = workload.feeds

    def run(self) -> list[np.ndarray]:
        return list(self._request.infer(self._feeds, share_inputs=True).values())


def _quantize(model: Any, workload: Workload) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):  # NNCF's progress bars would mix with the results.
        import nncf

        return nncf.quantize(model, nncf.Dataset(workload.calibration), subset_size=len(workload.calibration))
