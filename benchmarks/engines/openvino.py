"""OpenVINO's CPU plug-in, with its latency hint and, where it can, static shapes; NNCF quantizes for it."""

import contextlib
import io
import sys
from typing import Any

import numpy as np

from benchmarks.engines.base import failing_as_unreadable
from benchmarks.workload import Feeds, Workload


class OpenVinoEngine:
    reads_checkpoints = False
    fixes_overflow = False

    def __init__(self, workload: Workload) -> None:
        # OpenVINO and NNCF both report usage through this package, and go without if it fails to import.
        sys.modules["openvino_telemetry"] = None
        import openvino

        core = openvino.Core()
        with failing_as_unreadable():
            model = core.read_model(workload.onnx_file)
        if workload.feeds:
            model.reshape({name: list(feed.shape) for name, feed in workload.feeds.items()})
        if workload.precision == "int8":
            with failing_as_unreadable():
                model = _quantize(model, workload, self.fixes_overflow)
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": workload.threads,
            # Left to itself, it silently uses bf16 where the CPU has it.
            "INFERENCE_PRECISION_HINT": "bf16" if workload.precision == "bf16" else "f32",
        }
        self._request = core.compile_model(model, "CPU", settings).create_infer_request()

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        return list(self._request.infer(feeds, share_inputs=True).values())


class OpenVinoOverflowFixEngine(OpenVinoEngine):
    """Weights of 7 bits in every layer, not only the first, so that none saturates on a CPU without VNNI."""

    fixes_overflow = True


def _quantize(model: Any, workload: Workload, fixes_overflow: bool) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):  # NNCF's progress bars would mix with the results.
        import nncf

        overflow_fix = nncf.OverflowFix.ENABLE if fixes_overflow else None  # None leaves it to NNCF.
        return nncf.quantize(
            model,
            nncf.Dataset(workload.calibration),
            subset_size=len(workload.calibration),
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix),
        )
