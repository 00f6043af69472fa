"""MXNet 1.9.1, fused by its MKLDNN backend, with static memory and shapes."""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.workload import Feeds, Workload
from testkit.models.zoo import params_file, symbol_file
from testkit.mxnet.oracle import bind
from testkit.mxnet.shim import import_mxnet

_STDERR = 2


class MXNetEngine:
    reads_checkpoints = True
    calib_mode = "naive"

    def __init__(self, workload: Workload) -> None:
        mx = _start_mxnet(workload.threads)
        self._inputs = {name: mx.nd.array(feed, dtype=feed.dtype) for name, feed in workload.feeds.items()}
        self._net = mx.gluon.SymbolBlock.imports(
            str(symbol_file(workload.checkpoint)), list(workload.feeds), str(params_file(workload.checkpoint))
        )
        if workload.precision == "int8":
            batches = [
                [mx.nd.array(batch[name], dtype=batch[name].dtype) for name in workload.feeds]
                for batch in workload.calibration
            ]
            with _scalar_thresholds(mx.contrib.quantization):
                self._net = mx.contrib.quantization.quantize_net_v2(
                    self._net,
                    quantize_granularity="channel-wise",
                    calib_mode=self.calib_mode,
                    calib_data=batches,
                )
            self._net.hybridize(static_alloc=True, static_shape=True)
        else:
            self._net.optimize_for(
                *self._inputs.values(), backend="MKLDNN", static_alloc=True, static_shape=True
            )

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        for name, buffer in self._inputs.items():
            buffer[:] = feeds[name]
        outputs = self._net(*self._inputs.values())
        return [output.asnumpy() for output in (outputs if isinstance(outputs, list | tuple) else [outputs])]


class MXNetEntropyEngine(MXNetEngine):
    """Clips each range where the least information is lost, rather than at the extremes."""

    calib_mode = "entropy"


class MXNetExecutorEngine:
    """Fused as it binds. Unlike Gluon, this runs checkpoints of any age, with their loss heads."""

    reads_checkpoints = True

    def __init__(self, workload: Workload) -> None:
        _start_mxnet(workload.threads)
        files = symbol_file(workload.checkpoint), params_file(workload.checkpoint)
        with _silenced_stderr():
            self._executor = bind(*files, workload.feeds, "MKLDNN")
        self._inputs = {name: self._executor.arg_dict[name] for name in workload.feeds}

    def run(self, feeds: Feeds) -> list[np.ndarray]:
        for name, buffer in self._inputs.items():
            buffer[:] = feeds[name]
        return [output.asnumpy() for output in self._executor.forward(is_train=False)]


def _start_mxnet(threads: int) -> ModuleType:
    os.environ["OMP_NUM_THREADS"] = str(threads)  # By default it takes half the cores.
    os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"  # Spares each call a hand-over to a worker thread.
    os.environ["MXNET_SUBGRAPH_VERBOSE"] = "0"
    warnings.filterwarnings("ignore", "Cannot decide type")  # Said of every imported checkpoint's input.
    with _silenced_stderr():  # MXNet announces its engine as it starts, and has no switch for that.
        mx = import_mxnet()
        mx.nd.waitall()
    return mx


def _scalar_thresholds(quantization: ModuleType) -> AbstractContextManager[Any]:
    """Entropy calibration passes arrays of one element as numbers, which NumPy no longer allows."""
    search = quantization._get_optimal_threshold

    def search_for_scalars(*args: Any, **kwargs: Any) -> list[float]:
        return [np.asarray(value).item() for value in search(*args, **kwargs)]

    return mock.patch.object(quantization, "_get_optimal_threshold", search_for_scalars)


@contextmanager
def _silenced_stderr() -> Iterator[None]:
    """Redirect the file descriptor, since C++ does not write through `sys.stderr`."""
    original = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
    finally:
        os.dup2(original, _STDERR)
        os.close(original)
