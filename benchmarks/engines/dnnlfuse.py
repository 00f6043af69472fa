"""dnnlfuse with its defaults, through its public interface."""

import numpy as np

from benchmarks.workload import Feeds, Workload


class DnnlfuseEngine:
    reads_checkpoints = True

    def __init__(self, workload: Workload) -> None:
        import dnnlfuse

        file, floats = (
            workload.checkpoint or workload.onnx_file,
            "bf16" if workload.precision == "bf16" else "f32",
        )
        model = dnnlfuse.load(file, threads=workload.threads, precision=floats)
        if workload.precision == "int8":
            model = dnnlfuse.quantize_net(model, calib_data=workload.calibration)
        self.model = model

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        return self.model.run(feeds)
