"""dnnlfuse with its defaults, through its public interface."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.workload import Feeds, Workload


class DnnlfuseEngine:
    reads_checkpoints = True

    def __init__(self, workload: Workload) -> None:
        import dnnlfuse

        file, floats = (
            workload.saved_file or workload.checkpoint or workload.onnx_file,
            "bf16" if workload.precision == "bf16" else "f32",
        )
        model = dnnlfuse.load(file, threads=workload.threads, precision=floats)
        if workload.precision == "int8":
            model = dnnlfuse.quantize_net(model, calib_data=workload.calibration)
        self.model = model

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        return self.model.run(feeds)


def save_int8(workload: Workload, file: Path) -> None:
    DnnlfuseEngine(replace(workload, precision="int8")).model.save(file)
