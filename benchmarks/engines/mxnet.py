"""MXNet 1.9.1, fused by its MKLDNN backend, with static memory and shapes."""

import os
import warnings

import numpy as np

from benchmarks.workload import Workload
from testkit.mxnet_shim import import_mxnet
from testkit.zoo import params_file, symbol_file


class MXNetEngine:
    reads_checkpoints = True

    def __init__(self, workload: Workload) -> None:
        os.environ["OMP_NUM_THREADS"] = str(workload.threads)  # By default it takes half the cores.
        os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"  # Spares each call a hand-over to a worker thread.
        os.environ["MXNET_SUBGRAPH_VERBOSE"] = "0"
        warnings.filterwarnings("ignore", "Cannot decide type")  # Said of every imported checkpoint's input.
        mx = import_mxnet()

        self._feeds = list(workload.feeds.values())
        self._inputs = [mx.nd.array(feed, dtype=feed.dtype) for feed in self._feeds]
        self._net = mx.gluon.SymbolBlock.imports(
            str(symbol_file(workload.checkpoint)), list(workload.feeds), str(params_file(workload.checkpoint))
        )
        if workload.precision == "int8":
            batches = [
                [mx.nd.array(batch[name], dtype=batch[name].dtype) for name in workload.feeds]
                for batch in workload.calibration
            ]
            self._net = mx.contrib.quantization.quantize_net_v2(
                self._net, quantize_granularity="channel-wise", calib_mode="naive", calib_data=batches
            )
            self._net.hybridize(static_alloc=True, static_shape=True)
        else:
            self._net.optimize_for(*self._inputs, backend="MKLDNN", static_alloc=True, static_shape=True)

    def run(self) -> list[np.ndarray]:
        for buffer, feed in zip(self._inputs, self._feeds, strict=True):
            buffer[:] = feed
        outputs = self._net(*self._inputs)
        return [output.asnumpy() for output in (outputs if isinstance(outputs, list | tuple) else [outputs])]
