"""dnnlfuse, with the random operator that a Piper voice needs."""

import numpy as np

from benchmarks.engines.dnnlfuse import DnnlfuseEngine
from benchmarks.workload import Workload


class VoiceEngine(DnnlfuseEngine):
    def __init__(self, workload: Workload) -> None:
        import dnnlfuse

        # The feeds scale the noise to 0, but ONNX Runtime draws it, and so do we.
        rng = np.random.default_rng(0)
        dnnlfuse.register_operator(
            "RandomNormalLike",
            lambda x, **_: rng.standard_normal(x.shape, np.float32),
            shapes=lambda shape, **_: shape,
        )
        super().__init__(workload)
