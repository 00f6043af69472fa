"""dnnlfuse with its defaults, through its public interface."""

import numpy as np

from benchmarks.workload import Feeds, Workload


class DnnlfuseEngine:
    reads_checkpoints = True

    def __init__(self, workload: Workload) -> None:
        import dnnlfuse

        model = dnnlfuse.load(workload.checkpoint or workload.onnx_file, threads=workload.threads)
        if workload.precision == "int8":
            model = dnnlfuse.quantize_net(model, calib_data=workload.calibration)
        self.model = model

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        return self.model.run(feeds)
